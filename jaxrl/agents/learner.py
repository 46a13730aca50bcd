"""Parameters under training, and their gradient steps."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.core.config import Schedule
from jaxrl.core.errors import InputError
from jaxrl.core.records import Obs, find
from jaxrl.core.types import Metrics, Params, Scalar
from jaxrl.models.model import Model
from jaxrl.models.network import BATCH_STATS, updated_statistics
from jaxrl.ops.moments import RootMeanSquare, masked_mean, safe_sqrt
from jaxrl.ops.packing import map_whole
from jaxrl.ops.parallel import pmean, shard_axis

type MakeOptimizer = Callable[[Scalar], optax.GradientTransformation]
type Terms = Mapping[str, jax.Array | RootMeanSquare]


def adam(learning_rate: Scalar) -> optax.GradientTransformation:
    """Adam, run over one flat vector: a few kernels instead of a few for each array."""
    # eps_root keeps the root differentiable for a weight whose gradient is 0.
    return optax.flatten(optax.adam(learning_rate, eps=1e-5, eps_root=1e-20))


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """How a `Learner` steps. It is given at each step, so that an agent's settings stay its own.

    Attributes:
        learning_rate: A number, or a schedule of the learner's count of steps.
        max_grad_norm: The gradient is scaled down to this norm; None for no limit.
        make: A function from a learning rate to an Optax transformation.
    """

    learning_rate: Scalar | Schedule
    max_grad_norm: Scalar | None = None
    make: MakeOptimizer = adam

    def at(self, count: jax.Array) -> optax.GradientTransformationExtraArgs:
        """The transformation for the step after `count` others."""
        rate = self.learning_rate(count) if callable(self.learning_rate) else self.learning_rate
        return optax.with_extra_args_support(self.make(rate))


class Learner[M](struct.PyTreeNode):
    """A model with its optimiser's state, and optionally a Polyak target. A call is the model's.

    Attributes:
        model: A `Model`, or any pytree of arrays, all of which are then parameters.
        count: The gradient steps so far.
    """

    model: M
    opt_state: optax.OptState
    count: jax.Array
    target_params: Params | None

    @classmethod
    def create(cls, model: M, optimizer: Optimizer, *, target: bool = False) -> Self:
        """A learner that has taken no step. With `target`, it has one that equals `model`."""
        params, count = _params(model), jnp.int32(0)
        opt_state = optimizer.at(count).init(_split(params)[0])
        return cls(model, opt_state, count, jax.tree.map(jnp.copy, params) if target else None)

    def __call__(self, *args: object) -> Any:
        return self.model(*args)  # type: ignore[operator]

    @property
    def params(self) -> Any:
        """The model's parameters."""
        return _params(self.model)

    @property
    def target(self) -> M:
        """The model with the target's parameters."""
        if self.target_params is None:
            raise InputError("This Learner has no target. Create it with target=True.")
        return _with_params(self.model, self.target_params)

    def update_target(self, tau: Scalar) -> Self:
        """Move the target: `target = tau * params + (1 - tau) * target`."""
        move = partial(optax.incremental_update, step_size=tau)
        return self.replace(target_params=map_whole(move, self.params, _params(self.target)))

    def map_params(self, fn: Callable[[Any], object]) -> Self:
        """This learner with `fn` of its parameters, and of any target's."""
        target = None if self.target_params is None else fn(self.target_params)
        return self.replace(model=_with_params(self.model, fn(self.params)), target_params=target)

    def update_statistics(self, obs: Obs) -> Self:
        """This learner with a batch of observations in its model's running statistics."""
        assert isinstance(self.model, Model)
        return self.replace(model=self.model.update_statistics(obs))

    def step(
        self,
        loss_fn: Callable[[M], jax.Array | tuple[jax.Array, Terms]],
        optimizer: Optimizer,
        key: jax.Array,
        where: jax.Array | None = None,
        name: str = "",
    ) -> tuple[Self, Metrics]:
        """One gradient step on the mean of a loss, over all devices of a sharded run.

        Args:
            loss_fn: From the model, in training, to a loss for each sample; or to that and a dict
                of more terms to log for each sample.
            optimizer: The rate, the clipping and the transformation.
            key: For dropout.
            where: The samples that count, broadcast to each term; None for all.
            name: What "loss" and "grad_norm" begin with, as in "critic_loss".

        Returns:
            The learner after the step, and the terms' means with those two.
        """
        prefix, roots = name and f"{name}_", set[str]()

        def means(models: Mapping[str, M]) -> tuple[jax.Array, Metrics]:
            result = loss_fn(models[name])
            losses, terms = result if isinstance(result, tuple) else (result, {})
            roots.update(n for n, x in terms.items() if isinstance(x, RootMeanSquare))
            arrays = {n: x.of**2 if isinstance(x, RootMeanSquare) else x for n, x in terms.items()}
            return jax.tree.map(mean, (losses, arrays))

        def mean(x: jax.Array) -> jax.Array:
            return masked_mean(x, where) if jnp.ndim(x) else x

        stepped, loss, metrics = _step({name: self}, means, {name: optimizer}, key, where, ())
        metrics |= {n: safe_sqrt(metrics[n]) for n in roots}
        return cast(Self, stepped[name]), {f"{prefix}loss": loss} | metrics


def step_together(
    learners: Mapping[str, Learner],
    loss_fn: Callable[..., tuple[jax.Array, Metrics]],
    optimizers: Mapping[str, Optimizer],
    key: jax.Array,
    where: jax.Array | None = None,
    local: Collection[str] = (),
) -> tuple[dict[str, Learner], Metrics]:
    """`Learner.step` for several learners with one loss. Each is clipped and stepped by itself.

    Args:
        learners: By name, as are `optimizers`.
        loss_fn: From the models, as keyword arguments, to a loss and metrics that are already
            means over `where`.
        local: The metrics that are no means, and so are left as each device has them.

    Returns:
        The learners after the step, and the metrics with "loss" and each "NAME_grad_norm".
    """
    stepped, loss, metrics = _step(learners, lambda x: loss_fn(**x), optimizers, key, where, local)
    return stepped, {"loss": loss} | metrics


def gradient_steps(state: object) -> jax.Array:
    """The count of the first `Learner` in an agent's state."""
    if not (learners := find(Learner, state)):
        raise InputError("Warm-up and schedules count gradient steps: the state needs a Learner.")
    return learners[0].count


def _step(
    learners: Mapping[str, Learner],
    loss_fn: Callable[[Mapping[str, Any]], tuple[jax.Array, Metrics]],
    optimizers: Mapping[str, Optimizer],
    key: jax.Array,
    where: jax.Array | None,
    local: Collection[str],
) -> tuple[dict[str, Learner], jax.Array, Metrics]:
    def objective(params: Params) -> tuple[jax.Array, tuple[Metrics, Metrics]]:
        models = {
            name: _with_params(x.model, params.get(name, x.params), _dropout_key(key, i, x.count))
            for i, (name, x) in enumerate(learners.items())
        }
        loss, metrics = loss_fn(models)
        own = {name: x for name, x in metrics.items() if name in local}
        if where is not None and shard_axis():  # a shard weighs as much as it has samples
            present = where.sum(dtype=jnp.float32)
            weight = present / jnp.maximum(pmean(present), 1e-6)
            loss, metrics = jax.tree.map(lambda x: x * weight, (loss, metrics))
        return loss, (metrics, own)

    params = {name: learner.params for name, learner in learners.items()}
    (loss, (metrics, own)), grads = jax.value_and_grad(objective, has_aux=True)(params)
    loss, metrics, grads = pmean((loss, metrics, grads))
    stepped = {}
    for name, learner in learners.items():
        (weights, statistics), (gradient, change) = _split(params[name]), _split(grads[name])
        optimizer, flat = optimizers[name], [g.ravel() for g in jax.tree.leaves(gradient)]
        norm, clipped = safe_sqrt(jnp.square(jnp.concatenate(flat)).sum()), gradient
        if optimizer.max_grad_norm is not None:
            share = jnp.minimum(1, optimizer.max_grad_norm / (norm + 1e-12))
            clipped = optax.tree.scale(share, gradient)

        def value_fn(weights: Params, name: str = name, kept: Params = statistics) -> jax.Array:
            return pmean(objective({name: _join(weights, kept)})[0])

        search = {"grad": gradient, "value": loss, "value_fn": value_fn}  # for line searches
        updates, opt_state = optimizer.at(learner.count).update(
            clipped, learner.opt_state, weights, **search
        )
        moved = {n: updated_statistics(x, change[n]) for n, x in statistics.items()}
        new = _join(map_whole(optax.apply_updates, weights, updates), moved)
        model = _with_params(learner.model, new)
        stepped[name] = learner.replace(model=model, opt_state=opt_state, count=learner.count + 1)
        metrics[f"{name and f'{name}_'}grad_norm"] = norm
    return stepped, loss, metrics | own


def _dropout_key(key: jax.Array, learner: int, count: jax.Array) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(key, count), learner)


def _params(model: object) -> Any:
    return model.params if isinstance(model, Model) else model


def _with_params[M](model: M, params: Any, key: jax.Array | None = None) -> M:
    return model.replace(params=params, key=key) if isinstance(model, Model) else params


def _split(params: Params) -> tuple[Params, Params]:
    """What the optimiser moves, and the batch statistics."""
    if not (isinstance(params, dict) and BATCH_STATS in params):
        return params, {}
    weights = dict(params)
    return weights, {BATCH_STATS: weights.pop(BATCH_STATS)}


def _join(weights: Params, statistics: Params) -> Params:
    return weights | statistics if statistics else weights
