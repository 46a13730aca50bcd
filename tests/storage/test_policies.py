import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.storage.policies import check_policy
from tests.experiments.runs import Own, assert_same, fit
from tests.probes import KEY, Quiz, Team

OBS = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32) / 10
SPEC = jaxrl.EnvSpec(jaxrl.Box(-1, 1, (4,)), jaxrl.Box(-2, 2, (2,)))
EXPORTED = """
import sys, pathlib, jax, numpy as np
program = jax.export.deserialize(bytearray(pathlib.Path("exported").read_bytes()))
obs = np.load("obs.npy")
np.save("exported.npy", np.concatenate([program.call(obs[:1]), program.call(obs[1:])]))
assert "jaxrl" not in sys.modules and "flax" not in sys.modules
import jaxrl
np.save("loaded.npy", jaxrl.load_policy("policy").act(obs))
assert "gymnasium" not in sys.modules
"""


def untrained(spec=SPEC, torso=None):
    return jax.jit(lambda: jaxrl.Policy.create(KEY, spec, torso or jaxrl.MLP((8,))))()


def exported(path, policy, **how):
    jaxrl.export_policy(path, policy, **how)
    return jax.export.deserialize(bytearray(path.read_bytes()))


def test_a_new_process_acts_as_the_trained_policy_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy = fit(env=jaxrl.make("gymnasium:CartPole-v1")).policy
    jaxrl.save_policy("policy", policy)
    assert jaxrl.export_policy("exported", policy).platforms == ("cpu", "cuda", "tpu")
    np.save("obs.npy", OBS)
    subprocess.run([sys.executable, "-c", EXPORTED], check=True, timeout=300)
    assert set(np.asarray(policy.act(OBS))) == {0, 1}
    for name in ("loaded.npy", "exported.npy"):
        np.testing.assert_array_equal(np.load(name), policy.act(OBS))


@pytest.mark.parametrize(
    "env", [Quiz(cue="nested", answer="multi"), Quiz(cue="image"), Team(continuous=True)]
)
def test_any_spaces_are_saved_and_exported(tmp_path, env):
    policy = untrained(env.spec)
    jaxrl.save_policy(tmp_path / "policy", policy)
    assert_same(jaxrl.load_policy(tmp_path / "policy"), policy)
    obs = jax.vmap(env.reset)(jax.random.split(KEY, 3))[1]
    obs = getattr(obs, "value", obs)
    got = exported(tmp_path / "file", policy).call(obs)
    np.testing.assert_allclose(got, policy.act(obs), rtol=1e-5, atol=1e-6)


def test_an_export_samples_among_allowed_actions(tmp_path):
    policy = untrained(jaxrl.EnvSpec(SPEC.observation, jaxrl.Discrete(3)))
    program = exported(tmp_path / "file", policy, greedy=False, masked=True)
    mask, keys = np.tile([True, False, True], (64, 1)), jax.random.split(KEY, 64)
    assert set(program.call(OBS, key=keys, mask=mask).tolist()) == {0, 2}


def test_memory_is_saved_and_exported(tmp_path):
    policy = untrained(torso=jaxrl.GRU(torso=Own()))
    jaxrl.save_policy(tmp_path / "policy", policy)
    for torso in (Own(), policy.network.torso):
        assert_same(jaxrl.load_policy(tmp_path / "policy", torso=torso), policy)
    program, reset = exported(tmp_path / "file", policy), np.arange(64) % 2 == 0
    memory, _ = policy.step(policy.initial_memory((64,)), OBS)
    got, wanted = (
        program.call(OBS, memory=memory, reset=reset),
        policy.step(memory, OBS, reset=reset),
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), got, wanted)


def test_a_users_torso_must_be_given_as_it_was(tmp_path):
    class Deeper(nn.Module):
        width: int = 8

        @nn.compact
        def __call__(self, x):
            return nn.Dense(self.width)(nn.Dense(self.width)(x))

    Deeper.__name__ = "Own"
    policy = untrained(torso=Own())
    jaxrl.save_policy(tmp_path, policy)
    assert_same(jaxrl.load_policy(tmp_path, torso=Own()).act(OBS), policy.act(OBS))
    for torso, message in [
        (None, r"torso of your own, Own\(width=8\).*torso="),
        (Own(9), r"got Own\(width=9\)"),
        (Deeper(), "code has changed.*Dense_0"),
        (Own, "module instance"),
    ]:
        with pytest.raises(jaxrl.InputError, match=message):
            jaxrl.load_policy(tmp_path, torso=torso)


def test_bad_arguments_are_refused(tmp_path):
    policy = untrained()
    jaxrl.save_policy(tmp_path / "policy", policy)
    (tmp_path / "notes").write_text("mine")
    batch = jax.tree.map(lambda x: np.stack([x, x]), policy)
    for call, message in [
        (lambda: jaxrl.load_policy(tmp_path / "policy", torso=Own()), "Leave torso out"),
        (lambda: jaxrl.load_policy(tmp_path), "holds no policy"),
        (lambda: jaxrl.save_policy(tmp_path, policy), "holds other files"),
        (lambda: jaxrl.save_policy(policy, tmp_path), "path must be a local path"),
        (lambda: jaxrl.save_policy(tmp_path / "new", policy.params), "must be a jaxrl.Policy"),
        (lambda: jaxrl.save_policy(tmp_path / "new", batch), "one policy"),
        (lambda: jax.jit(check_policy)(policy), "under jit"),
        (lambda: jaxrl.export_policy(tmp_path / "notes", policy), "not an exported policy"),
        (lambda: jaxrl.export_policy(tmp_path / "new", policy, masked=True), "discrete actions"),
    ]:
        with pytest.raises(jaxrl.InputError, match=message):
            call()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "policy"]
    assert (tmp_path / "notes").read_text() == "mine"
