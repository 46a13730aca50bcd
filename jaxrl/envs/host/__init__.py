"""Environments that Python steps. Worker processes import this package, so it loads lazily."""

from jaxrl.core import lazy as _lazy

__getattr__, __dir__, __all__ = _lazy.attach(__name__, __file__)
