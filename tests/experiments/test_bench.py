"""The contenders of `jaxrl bench gae` do the same work, and the timings are summed up rightly."""

import numpy as np
import pytest

import jaxrl
from jaxrl.cli.main import main
from jaxrl.experiments.bench import bench_gae, gae_calls
from jaxrl.experiments.timing import race


def test_the_contenders_agree():
    calls = gae_calls(300, 5)
    for name in "jaxrl", "eager on NumPy":
        np.testing.assert_allclose(calls[name](), calls["NumPy loop"](), atol=1e-4)


def test_a_race_sets_the_first_call_apart():
    times = race({"a": iter([9, 1, 5, 2]).__next__}, 3)
    assert times == {"a": {"seconds": 2, "fastest": 1, "slowest": 5, "compile": 7}}


def test_the_command_prints_each_contender(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    assert not main(["bench", "gae", "--steps", "8", "--envs", "2"])
    printed = capsys.readouterr().out
    assert all(name in printed for name in gae_calls(8, 2))


def test_a_shape_that_cannot_fit_is_refused():
    with pytest.raises(jaxrl.InputError, match="GiB"):
        bench_gae(10**7, 10**7)
