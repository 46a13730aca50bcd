"""Keeping other libraries' side effects from the program that uses jaxrl. No JAX is imported."""

import contextlib
import logging
import random
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def preserve_global_state() -> Iterator[None]:
    """Afterwards Python's and NumPy's global generators, and the root logger, are as they were."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    handlers, level = list(logging.root.handlers), logging.root.level
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for added in set(logging.root.handlers).difference(handlers):
            logging.root.removeHandler(added)
        logging.root.setLevel(level)
