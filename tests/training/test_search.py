import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Interval
from tests.training.toys import Climber, Target, assert_close, compilations


class Moved(Target):
    goal: float = 1.0

    def step(self, key, time, action):
        time, result = super().step(key, time, action)
        return time, result.replace(reward=-jnp.square(action[0] - self.goal))


def test_each_range_is_covered_evenly_on_its_scale():
    space = {
        "lr": Interval(1e-5, 1e-1, log=True),
        "lam": Interval(0.999, 1),
        "epochs": Interval(1, 4, whole=True),
        "activation": ["relu", "tanh"],
    }
    drawn = jaxrl.sample_settings(space, 40, seed=3)
    lr, lam, epochs, activation = ([setting[name] for setting in drawn] for name in space)
    assert np.histogram(np.log10(lr), 4, (-5, -1))[0].tolist() == [10] * 4
    assert np.histogram(lam, 4, (0.999, 1))[0].tolist() == [10] * 4 and len({*lam}) == 40
    assert np.bincount(epochs).tolist() == [0, 10, 10, 10, 10] and activation.count("relu") == 20
    assert drawn == jaxrl.sample_settings(space, 40, 3) != jaxrl.sample_settings(space, 40)
    assert len(jaxrl.sample_settings({"epochs": [1, 2]}, 9)) == 2


def test_floats_of_the_agent_and_the_environment_share_a_program_with_the_rescoring(tmp_path):
    space = {"lr": Interval(1e-3, 0.3, log=True), "env.goal": Interval(1, 2)}
    listed, how = jaxrl.sample_settings(space, 8), {"steps": 320, "max_parallel": 4, "rescore": 4}
    with compilations("_sweep_chunk") as compiled:
        runs = jaxrl.fit_sweep(
            Climber(), Moved(), 7, settings=listed, out=tmp_path, progress=False, **how
        )
    assert len(compiled) == 1 and runs.metrics["slope"].shape == (8, 1, 10)

    best = runs.summary().best
    assert best.setting in listed and runs.winner.setting == best.setting
    assert len({*runs.winner.scores, *best.scores}) == 5  # no seed is used again
    member = runs.select(**best.setting)
    assert_close(member.metrics, runs.select(setting=listed.index(best.setting)).metrics, 0)
    env, key = Moved(goal=best.setting["env.goal"]), jax.random.key(7)
    alone = jaxrl.train(Climber(lr=best.setting["lr"]), env, jax.random.fold_in(key, 0), steps=320)
    assert_close(member.metrics, alone.metrics)

    again = jaxrl.resume(tmp_path, agent=Climber, env=Moved(), progress=False)
    np.testing.assert_array_equal(again.winner.scores, runs.winner.scores)
    assert "on 4 fresh seeds" in jaxrl.report(tmp_path).read_text()


def test_listed_settings_may_differ_in_their_names_and_join_a_grid():
    listed = [{}, {"lr": 0.0}, {"noise": 0.1, "num_envs": 4}]
    runs = jaxrl.sweep(Climber(), Moved(), 0, steps=64, settings=listed, grid={"env.goal": [0, 9]})
    rows = runs.summary().rows
    assert [row.setting for row in rows] == [x | {"env.goal": g} for x in listed for g in (0, 9)]
    assert runs.select(**rows[5].setting).origin.agent == Climber(noise=0.1, num_envs=4)
    assert runs.select(**rows[1].setting).origin.env == Moved(goal=9)
    assert str(runs.summary()).splitlines()[1].split()[:4] == [
        "env.goal",
        "lr",
        "noise",
        "num_envs",
    ]
    with pytest.raises(jaxrl.InputError, match=r"has no setting .*noise.*setting=INDEX"):
        runs.select(noise=0.1, **{"env.goal": 0})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Interval(0, 1, log=True), "above 0; got 0 and 1"),
        (lambda: Interval(2, 1), "low < high"),
        (lambda: Interval(1, 2.5, whole=True), "whole ends"),
        (lambda: jaxrl.sample_settings({"lam": (0, 1)}, 4), "a jaxrl.Interval, or a list"),
        (lambda: jaxrl.sweep(Climber(), Moved(), 0, steps=1, settings={"lr": 1}), "list of some"),
        (lambda: jaxrl.sweep(Climber(), Moved(), 0, steps=1, settings=[{"env.gaol": 1}]), "'goal'"),
        (lambda: jaxrl.sweep(Climber(), Moved(), 0, steps=1, settings=[{"seed": 1}]), "an axis"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(jaxrl.InputError, match=message):
        call()
