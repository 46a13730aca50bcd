"""What cannot run on Python 3.15, where pip finds no PettingZoo after 1.24."""

import pettingzoo
import pytest

needs_registry = pytest.mark.skipif(
    not hasattr(pettingzoo, "make"), reason="registry ids and mpe2 need PettingZoo 1.28"
)
