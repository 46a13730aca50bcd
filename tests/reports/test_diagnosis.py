import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.reports.batches import correct, healthy

BATCH = healthy()
SHAPE = BATCH["rewards"].shape
NOISE = np.random.default_rng(1).normal(size=(2, *SHAPE))
NEVER = np.zeros(SHAPE, bool)


def found(**changes):
    return {finding.name: finding for finding in jaxrl.diagnose(**BATCH | changes).findings}


def critic(change):
    return {name: change(BATCH[name]) for name in ("values", "next_values")}


def scaled(by):
    return {name: by * BATCH[name] for name in ("rewards", "values", "next_values")}


def with_entry(name, value):
    x = BATCH[name].copy()
    x[40, 3] = value
    return {name: x}


@pytest.mark.parametrize("shape", [(128, 16), (8, 4), (200,), (32, 4, 3)])
def test_a_true_critic_gets_no_finding(shape):
    alarms = [jaxrl.diagnose(**healthy(seed, shape)).findings for seed in range(50)]
    assert sum(map(bool, alarms)) <= 1, list(filter(None, alarms))


@pytest.mark.parametrize("failures", [0, 1])
def test_a_solved_cartpole_gets_no_finding(failures):
    values = 99.5 + 0.1 * NOISE
    terminated = NEVER.copy()
    terminated[60, :failures] = True
    assert not jaxrl.diagnose(np.ones(SHAPE), *values, terminated, NEVER).findings


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("biased_critic", critic(lambda v: v + 60)),
        ("biased_critic", critic(lambda v: v - 60)),
        ("collapsed_advantages", scaled(1e-9)),
        ("collapsed_advantages", scaled(0)),
        ("exploding_advantages", scaled(1e6)),
        ("exploding_advantages", scaled(1e30)),
        ("exploding_advantages", critic(lambda v: 200 * v)),
        ("heavy_tails", with_entry("rewards", 1000)),
        ("heavy_tails", with_entry("values", -1000)),
        ("large_td_errors", {"values": BATCH["values"] + 15 * NOISE[0]}),
        ("weak_correlation", critic(lambda v: np.roll(v, 1, axis=1))),
        ("weak_correlation", critic(np.zeros_like)),
        ("lambda_sensitivity", critic(np.zeros_like)),
    ],
)
def test_a_planted_fault_is_found(name, changes):
    diagnosis = jaxrl.diagnose(**BATCH | changes)
    assert name in [finding.name for finding in diagnosis.findings]
    assert np.isfinite(list(diagnosis.statistics.values())).all()


def test_signs_that_flip_with_lambda_are_found():
    """Each step costs 1, and the fifth pays 10, of which the critic knows nothing."""
    last = np.broadcast_to(np.arange(SHAPE[0])[:, None] % 5 == 4, SHAPE)
    changes = {"rewards": np.where(last, 10, -1), "terminated": last, "truncated": NEVER}
    assert (
        "78% change sign" in found(**changes, **critic(np.zeros_like))["lambda_sensitivity"].message
    )


def test_the_evidence_says_which_way_and_where():
    assert "too high" in found(**critic(lambda v: v + 60))["biased_critic"].message
    assert "too low" in found(**critic(lambda v: v - 60))["biased_critic"].message
    assert "step 40, environment 3" in found(**with_entry("rewards", 1e3))["heavy_tails"].message


@pytest.mark.parametrize("name", ["rewards", "values", "next_values"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_non_finite_entry_is_located(name, value):
    diagnosis = jaxrl.diagnose(**BATCH | with_entry(name, value))
    (finding,) = diagnosis.findings
    assert finding.name == "non_finite"
    assert finding.message.startswith(f"{name} holds {value} at step 40, environment 3")
    assert not diagnosis.statistics
    assert "non_finite" in str(diagnosis) and "non_finite" in diagnosis._repr_html_()


def test_a_nan_that_is_never_read_is_no_fault():
    assert not found(next_values=np.where(BATCH["terminated"], np.nan, BATCH["next_values"]))


def test_the_table_of_lambdas_matches_a_loop():
    table = jaxrl.diagnose(**BATCH).lambdas
    for lam, row in table.items():
        made = correct(BATCH, lam)
        changes = np.mean(np.sign(made) != np.sign(correct(BATCH)))
        assert row == pytest.approx(
            {"mean": made.mean(), "std": made.std(), "sign_changes": changes}
        )
    assert {0, 1} <= table.keys()


def assert_read_alike(convert):
    got = jaxrl.diagnose(**{name: convert(x) for name, x in BATCH.items()})
    assert got.statistics == pytest.approx(jaxrl.diagnose(**BATCH).statistics, abs=1e-4)


@pytest.mark.parametrize("convert", [jnp.asarray, np.ndarray.tolist, list, np.float32])
def test_arrays_and_lists_are_read_alike(convert):
    assert_read_alike(convert)


def test_torch_tensors_are_read_with_their_gradients():
    torch = pytest.importorskip("torch")
    assert_read_alike(torch.tensor)
    assert_read_alike(lambda x: list(torch.tensor(x, dtype=torch.float32, requires_grad=True)))
    assert not found(values=torch.tensor(BATCH["values"]).bfloat16())


@pytest.mark.parametrize("shape", [(1,), SHAPE])
@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("gamma", [0, 1])
def test_constant_and_one_step_inputs_get_an_answer(shape, value, gamma):
    same = np.full(shape, value)
    diagnosis = jaxrl.diagnose(same, same, same, 0 * same, 0 * same, gamma=gamma, advantages=same)
    assert np.isfinite(list(diagnosis.statistics.values())).all()
    assert "nan" not in str(diagnosis) + diagnosis._repr_html_()


def test_bad_input_is_named():
    with pytest.raises(jaxrl.InputError, match="at least one step"):
        jaxrl.diagnose([], [], [], [], [])
    with pytest.raises(jaxrl.InputError, match="empty"):
        jaxrl.diagnose(*np.zeros((5, 3, 0)))
    with pytest.raises(jaxrl.InputError, match=r"advantages has shape \(128, 16, 1\)"):
        found(advantages=np.zeros((*SHAPE, 1)))
    with pytest.raises(jaxrl.InputError, match="values must hold real numbers"):
        found(values=None)
    with pytest.raises(jaxrl.InputError, match="outside jit"):
        jax.jit(lambda rewards: found(rewards=rewards))(BATCH["rewards"])


def test_it_prints_for_a_terminal_and_a_notebook():
    diagnosis = jaxrl.diagnose(**BATCH | critic(np.zeros_like))
    for text in str(diagnosis), diagnosis._repr_html_():
        assert "weak_correlation" in text and f"{diagnosis.statistics['td_error_rms']:.4g}" in text
    assert max(map(len, str(diagnosis).splitlines())) <= 88
    assert str(jaxrl.diagnose(**BATCH)).endswith("No findings.")
    assert not jax.config.jax_enable_x64
