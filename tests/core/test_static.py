import dataclasses

import jax
import numpy as np
import pytest

from jaxrl.core.static import as_pytree


class Plain:
    def __init__(self, value):
        self.value = value
        self.method = self.get  # a cycle

    def get(self):
        return self.value


class Callable(Plain):
    def __call__(self):
        return self.value


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


@pytest.mark.parametrize("kind", [Plain, Callable, Slotted])
def test_equal_objects_share_a_trace_and_a_changed_one_is_not_stale(kind):
    traces = []

    @jax.jit
    def total(holder):
        traces.append(holder)
        return holder.value.sum()

    first = kind(np.ones(2000))
    assert total(as_pytree(first)) == total(as_pytree(kind(np.ones(2000)))) == 2000
    assert len(traces) == 1
    first.value[1000] = 2
    assert total(as_pytree(first)) == 2001


@pytest.mark.parametrize(
    ("a", "b"),
    [(1, 1.0), ({1}, {2}), ({"a": [1]}, {"a": [2]}), (Plain(1).get, Plain(2).get), (abs, len)],
)
def test_different_attributes_are_told_apart(a, b):
    assert as_pytree(Plain(a)) != as_pytree(Plain(b))


def test_a_replaced_function_is_not_mistaken_for_its_successor():
    holder, seen = Plain(None), set()
    for i in range(20):
        holder.value = None  # frees the last function's address
        holder.value = lambda i=i: i
        seen.add(as_pytree(holder))
    assert len(seen) == 20


def test_a_key_may_be_an_attribute():
    holders = [as_pytree(Plain(jax.random.key(seed))) for seed in (0, 0, 1)]
    assert holders[0] == holders[1] != holders[2]
