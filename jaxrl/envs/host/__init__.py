"""Environments that Python steps. Worker processes import this package, so it loads lazily."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
