"""JaxMARL's environments behind our protocol."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.errors import InputError, check_choice, nearest
from jaxrl.core.info import arrays
from jaxrl.core.records import Observation, TimeStep
from jaxrl.core.spaces import ArraySpace, Box, Discrete, MultiDiscrete
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static
from jaxrl.envs.extras import import_extra

_STATE = "world_state"
_COOPERATIVE = {
    *("SimpleSpreadMPE", "SimpleSpeakerListenerMPE", "SimpleReferenceMPE", "SimpleFacmacMPE"),
    *("EnemySMAX", "HanabiEnv", "MABraxEnv", "Overcooked", "OvercookedV2", "SwitchRiddle"),
}
# The games with a time limit, and by how many steps they outlast their `max_steps`.
_LATE = {"SimpleMPE": 1, "SMAX": 1, "EnemySMAX": 1, "Overcooked": 0, "OvercookedV2": 0, "JaxNav": 0}
_BRAX = ("ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3")


class JaxMarlEnv(struct.PyTreeNode):
    """A JaxMARL environment. Its state is JaxMARL's.

    An agent that dies stays to the episode's end, as in JaxMARL's baselines: it is still paid.
    """

    env: Static = struct.field(pytree_node=False)
    spec: EnvSpec = struct.field(pytree_node=False)

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        obs, state = self.env.reset(key)
        return state, self._observation(obs, state)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """One step. On SMAX against scripted enemies, `info["won"]` says who won."""
        spec, names = self.spec, _players(self.env.wrapped)
        spaces = [own for _, own in spec.members] or [spec.action] * len(names)
        actions = {
            name: x.ravel()[: math.prod(space.shape)].reshape(space.shape)
            for name, space, x in zip(names, spaces, action, strict=True)
        }
        scripted = {name: action[0] for name in self.env.agents if name not in names}  # never read
        obs, state, rewards, dones, info = self.env.step_env(key, state, actions | scripted)
        ended, info = jnp.squeeze(dones["__all__"]), arrays(info, spec.team_shape)
        decided, outcome = self._outcome(state, info)
        reward = jnp.stack([jnp.squeeze(rewards[name]) for name in names])
        flags = ended & decided, ended & ~decided
        return state, TimeStep(self._observation(obs, state), reward, *flags, outcome)

    def render(self, state: Any) -> np.ndarray:
        """JaxMARL's picture of `state`, as `[row, column, 3]` bytes."""
        from jaxrl.envs.jaxmarl_pictures import picture

        return picture(self.env.wrapped, _kinds(self.env.wrapped), state)

    def _outcome(self, state: Any, info: dict[str, jax.Array]) -> tuple[jax.Array, dict]:
        """Whether an end now would be the game's own and not a time limit's, and the `info`."""
        kinds = _kinds(self.env.wrapped)
        if kinds & {"SMAX", "EnemySMAX"}:
            alive = getattr(state, "state", state).unit_alive
            allies, enemies = (side.any() for side in jnp.split(alive, [self.env.num_allies]))
            return ~(allies & enemies), {"won": allies & ~enemies} if "EnemySMAX" in kinds else {}
        if "JaxNav" in kinds:
            return (state.move_term | state.goal_reached).all(), info
        if "MABraxEnv" in kinds:
            return info["truncation"] == 0, arrays(state.metrics)
        return jnp.bool_(self.spec.time_limit is None), info

    def _observation(self, obs: Mapping[str, jax.Array], state: Any) -> Observation:
        spec, masks = self.spec, _masks(self.env.wrapped, self.spec, state)

        def stacked(parts: Mapping[str, jax.Array], shape: tuple[int, ...]) -> jax.Array:
            flat = [jnp.ravel(parts[name]) for name in _players(self.env.wrapped)]
            padded = [jnp.pad(x, (0, math.prod(shape) - len(x))) for x in flat]
            return jnp.stack(padded).reshape(len(flat), *shape)

        value = stacked(obs, spec.observation.shape)  # type: ignore[union-attr]
        mask = None if masks is None else stacked(masks, (spec.action_size,))
        return Observation(value, mask, obs.get(_STATE))


def from_jaxmarl(env: Any, *, cooperative: bool | None = None) -> JaxMarlEnv:
    """Adapt a JaxMARL environment that has no wrappers, as `jaxmarl.make` makes it.

    Args:
        cooperative: Whether all agents should maximise their summed reward. None: in the games
            that are known to be so.
    """
    check_choice("cooperative", cooperative, (None, True, False))
    if "MultiAgentEnv" not in (kinds := _kinds(env)):
        raise InputError(
            f"env must be a JaxMARL environment without wrappers; got {type(env).__name__}."
        )
    if "MABraxEnv" in kinds and env.auto_reset:
        raise InputError("With auto_reset an episode's last observation is lost. Turn it off.")
    obs = jax.eval_shape(env.reset, jax.random.key(0))[0]
    if not isinstance(obs, Mapping):
        raise InputError(
            f"{type(env).__name__} does not give an observation for each agent by name."
        )
    limit = next((env.max_steps + late for kind, late in _LATE.items() if kind in kinds), None)
    with jax.ensure_compile_time_eval():
        spaces = {str(x): (_box(obs[x]), _action(env.action_space(x))) for x in _players(env)}
    spec = EnvSpec.of_team(
        spaces,
        state=_box(obs[_STATE]) if _STATE in obs else None,
        cooperative=bool(kinds & _COOPERATIVE) if cooperative is None else cooperative,
        time_limit=env.episode_length if "MABraxEnv" in kinds else limit,
    )
    return JaxMarlEnv(Static(env), spec)


def make_jaxmarl(name: str, /, cooperative: bool | None = None, **options: Any) -> JaxMarlEnv:
    """JaxMARL's `name`. `options` are its constructor's; a `scenario` or `layout` may be a name."""
    suite = import_extra("jaxmarl", "jaxmarl")
    if name not in (known := suite.registered_envs):
        raise InputError(f"Unknown JaxMARL environment {name!r}. {nearest(name, known)}")
    tables = {"scenario": suite.environments.smax.smax_env.MAP_NAME_TO_SCENARIO}
    tables |= (
        {"layout": suite.environments.overcooked.overcooked_layouts} if name == "overcooked" else {}
    )
    for option, table in tables.items():
        if isinstance(chosen := options.get(option), str):
            check_choice(option, chosen, table)
            options[option] = table[chosen]
    with jax.ensure_compile_time_eval():
        env = suite.make(name, **({"auto_reset": False} if name in _BRAX else {}) | options)
    return from_jaxmarl(env, cooperative=cooperative)


def _players(env: Any) -> list[str]:
    """FACMAC lists its scripted prey among the agents."""
    return env.adversaries if "SimpleFacmacMPE" in _kinds(env) else env.agents


def _kinds(env: object) -> set[str]:
    return {base.__name__ for base in type(env).__mro__}


def _masks(env: Any, spec: EnvSpec, state: object) -> Mapping[str, jax.Array] | None:
    if spec.continuous:
        return None
    try:
        return getattr(env, "get_legal_moves", env.get_avail_actions)(state)
    except NotImplementedError:
        return None


def _box(like: jax.ShapeDtypeStruct) -> Box:
    if like.dtype == np.uint8:
        return Box(0, 255, like.shape, np.uint8)
    return Box(-np.inf, np.inf, like.shape)


def _action(space: Any) -> ArraySpace:
    if hasattr(space, "low"):
        return Box(space.low, space.high, space.shape)
    return Discrete(space.n) if hasattr(space, "n") else MultiDiscrete(space.num_categories)
