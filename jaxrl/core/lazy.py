"""A package's public names, imported at first use."""

import sys
from collections.abc import Callable

import lazy_loader


def attach(
    package: str, path: str
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """The `__getattr__`, `__dir__` and `__all__` for the names in the stub beside `path`."""
    load, names, public = lazy_loader.attach_stub(package, path)

    def get(name: str) -> object:
        if name not in public:
            return load(name)  # which raises, with no need of NumPy
        from jaxrl.core.global_state import preserve_global_state

        with preserve_global_state():  # JAX and Rich draw random numbers as they are imported
            value = load(name)
        setattr(sys.modules[package], name, value)
        return value

    return get, names, public
