"""Saving a policy, and loading it without its agent or its environment."""

from functools import partial

import jax

from jaxrl.core.checks import is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Params, PathLike
from jaxrl.models.encoding import Encoder
from jaxrl.models.heads import Head
from jaxrl.models.modules import Torso
from jaxrl.models.network import Network
from jaxrl.models.policy import Policy
from jaxrl.models.recurrent import as_torso
from jaxrl.models.validity import check_weights
from jaxrl.storage import bundle, migration
from jaxrl.storage.config_file import CONFIG
from jaxrl.storage.description import (
    CustomCodeError,
    Json,
    describe,
    differences,
    in_words,
    rebuild,
)
from jaxrl.storage.files import as_path, read_document

POLICY, POLICIES = "policy", "policies"  # in the folder of a run, and of a sweep
BEST = "best"  # in either: with `eval_every`, the best policy, or each run's


def save_policy(path: PathLike, policy: Policy) -> None:
    """Write `policy` to the folder `path`, which must be new, empty or hold an earlier policy."""
    folder = as_path("path", path)
    check_policy(policy)
    bundle.save(folder, POLICY, describe(bundle.paths(policy)), bundle.by_path(policy))


def load_policy(path: PathLike, *, torso: Torso | None = None, head: Head | None = None) -> Policy:
    """Read a policy. Code is never stored, so any of your own is passed again.

    Args:
        path: What `save_policy` wrote, or the folder of a run for its latest policy.
        torso: The actor's torso, if that was your own module or had one in it.
        head: An instance of its head, if that was of your own class. The saved fields are used.

    Returns:
        The policy, which acts as it did.
    """
    folder = as_path("path", path)
    if (folder / CONFIG).exists() and not (folder / bundle.MANIFEST).exists():
        if read_document(folder / CONFIG, "run", "sweep")["kind"] == "sweep":
            raise InputError(f"{folder} holds a sweep. Choose one of its policies/ folders.")
        folder /= POLICY
    torso = None if torso is None else as_torso("torso", torso)
    stored = bundle.load(folder, POLICY)
    about, arrays = stored.about, stored.arrays
    about = migration.policy_description(about) if stored.format == 1 else about
    if head is not None and about["head"]["class"] != describe(head)["class"]:
        raise InputError(
            f"The policy in {folder} has the head {in_words(about['head'])}; got {head}."
        )
    try:
        skeleton = rebuild(about, torso, head and type(head))
    except CustomCodeError as needed:
        part = "head" if str(needed) == in_words(about["head"]) else "torso"
        got = "" if torso is None else f"; got {in_words(describe(torso))}"
        raise InputError(
            f"The policy in {folder} has a {part} of your own, {needed}. In Python, pass it: "
            f"jaxrl.load_policy(path, {part}=...){got}."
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


def check_policy(policy: Policy) -> None:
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


def _holds(saved: Json, part: Json) -> bool:
    if isinstance(saved, dict):
        return not differences(saved, part) or _holds(list(saved.values()), part)
    return isinstance(saved, list) and any(_holds(item, part) for item in saved)


def _misfit(policy: Policy) -> str | None:
    """How the weights differ from those that the policy's network would make."""
    expected = _first_weights.eval_shape(policy.network, policy.spec)
    own = {name: policy.params.get(name) for name in expected}
    return bundle.mismatch(bundle.by_path(own), bundle.by_path(expected))


@partial(jax.jit, static_argnames=("network", "spec"))  # which remembers the shapes
def _first_weights(network: Network, spec: EnvSpec) -> Params:
    return network.init(jax.random.key(0), Encoder.create(spec, normalize=False).example())
