"""Vectorised reinforcement learning in JAX. The public names are listed in `__init__.pyi`."""

from jaxrl.core import lazy as _lazy

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = _lazy.attach(__name__, __file__)
