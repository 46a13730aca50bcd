"""Saving a policy, and loading it without its agent or its environment."""

from typing import Any

import flax.linen as nn
import jax

from jaxrl.core.checks import is_traced
from jaxrl.core.errors import InputError
from jaxrl.models.encoding import encode, example, start_moments
from jaxrl.models.policy import Policy
from jaxrl.models.validity import check_weights
from jaxrl.storage import bundle, migration
from jaxrl.storage.config_file import CONFIG
from jaxrl.storage.description import CustomCodeError, describe, differences, in_words, rebuild
from jaxrl.storage.files import as_path, read_document

POLICY, POLICIES = "policy", "policies"  # in the folder of a run, and of a sweep


def save_policy(path: Any, policy: Policy) -> None:
    """Write `policy` to the folder `path`, which must be new, empty or hold an earlier policy."""
    folder = as_path("path", path)
    check_policy(policy)
    bundle.save(folder, POLICY, describe(bundle.paths(policy)), bundle.by_path(policy))


def load_policy(path: Any, *, torso: nn.Module | None = None) -> Policy:
    """The policy that `save_policy` wrote to `path`, or the latest of the run in `path`.

    Args:
        torso: The actor's torso, if that was your own module. Code is never stored.
    """
    folder = as_path("path", path)
    if (folder / CONFIG).exists() and not (folder / bundle.MANIFEST).exists():
        if read_document(folder / CONFIG, "run", "sweep")["kind"] == "sweep":
            raise InputError(f"{folder} holds a sweep. Choose one of its policies/ folders.")
        folder /= POLICY
    if torso is not None and not isinstance(torso, nn.Module):
        raise InputError(f"torso must be a Linen module instance; got {torso!r}.")
    stored = bundle.load(folder, POLICY)
    about, arrays = stored.about, stored.arrays
    try:
        skeleton = rebuild(about, torso)
    except CustomCodeError as needed:
        got = "" if torso is None else f"; got {in_words(describe(torso))}"
        raise InputError(
            f"The policy in {folder} has a torso of your own, {needed}. In Python, pass that "
            f"module: jaxrl.load_policy(path, torso=...){got}."
        ) from None
    policy = jax.tree.map(lambda name: jax.device_put(arrays[name]), skeleton)
    if stored.format == 1:
        policy = migration.old_policy(policy)
    if torso is not None:
        if not _holds(about, describe(torso)):
            saved = in_words(about["network"]["torso"])
            raise InputError(f"The policy in {folder} has the torso {saved}. Leave torso out.")
        if problem := _misfit(policy):
            raise InputError(f"The torso's code has changed since it was saved: {problem}.")
    return policy


def check_policy(policy: Any) -> None:
    """Refuse anything but one concrete `Policy` with finite weights."""
    if type(policy) is not Policy:
        got = type(policy).__name__
        raise InputError(f"policy must be a jaxrl.Policy, as run.policy is; got {got}.")
    if is_traced(policy):
        raise InputError("A policy cannot be saved under jit or vmap. Return it, then save it.")
    if problem := _misfit(policy):
        raise InputError(
            f"policy must be one policy, but {problem}. Take one from a batch with "
            "jax.tree.map(lambda x: x[i], policy)."
        )
    check_weights(policy)


def _holds(saved: Any, part: Any) -> bool:
    if isinstance(saved, dict):
        return not differences(saved, part) or _holds(list(saved.values()), part)
    return isinstance(saved, list) and any(_holds(item, part) for item in saved)


def _misfit(policy: Policy) -> str | None:
    """How the weights differ from those that the policy's network would make."""
    network, spec = policy.network, policy.spec

    def fresh() -> Any:
        obs = encode(spec.observation, blank, example(spec.observation, (1, *spec.team_shape)))
        return network.init(jax.random.key(0), obs)

    blank = start_moments(spec.observation, spec.team_shape, False)
    expected = jax.eval_shape(fresh)
    own = {name: policy.params[name] for name in expected}
    return bundle.mismatch(bundle.by_path(own), bundle.by_path(expected))
