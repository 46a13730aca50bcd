"""Settings as JSON, and back. Only our own classes are rebuilt, so reading runs no stored code."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxrl.agents.registry import AGENTS
from jaxrl.core.config import Schedule
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Env
from jaxrl.core.records import Observation, PerEnv, Transition
from jaxrl.core.spaces import Box, Declared, Dict, Discrete, MultiDiscrete, Tuple
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static
from jaxrl.envs.registry import recipe
from jaxrl.models.encoding import Encoder
from jaxrl.models.heads import HEADS
from jaxrl.models.modules import Nnx
from jaxrl.models.network import TORSOS, Network
from jaxrl.models.policy import Policy
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.ops.running import Divisor, Moments, Range

type Json = Any  # what `json.loads` returns
_SPACES = (EnvSpec, Box, Declared, Dict, Discrete, MultiDiscrete, Tuple)
_MODELS = (Policy, Encoder, Network, Divisor, Moments, Range, *TORSOS, *HEADS)
_RECORDS = (Observation, PerEnv, ReplayBuffer, Transition)
_OURS: dict[str, Any] = {
    cls.__name__: cls for cls in (*_SPACES, *_MODELS, *_RECORDS, *AGENTS.values())
}
_CUSTOM = "custom:"
_DEFAULT = {"class": "default"}  # a field's own default function, whatever it is called
_LARGEST_ARRAY = 4096


class CustomCodeError(InputError):
    """A description holds a user's own code, which only the user can supply."""


def describe(value: object) -> Json:
    """`value` as JSON. A user's own code is named, with its fields, so that it can be matched."""
    if isinstance(value, Static):
        return describe(value.wrapped)
    if isinstance(value, (np.ndarray, np.generic, jax.Array)):
        return _describe_array(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"class": "float", "value": str(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, tuple):
        return [describe(item) for item in value]
    if isinstance(value, list):
        return {"class": "list", "items": describe(tuple(value))}
    if isinstance(value, Mapping):
        if all(isinstance(name, str) and name != "class" for name in value):
            return {name: describe(item) for name, item in value.items()}
        return {"class": "dict", "items": describe(tuple(value.items()))}
    if isinstance(value, Schedule):
        return {
            "class": _CUSTOM + "schedule",
            "samples": [float(f"{x:.5g}") for x in value.samples()],
        }
    if isinstance(value, Nnx):
        return {"class": _CUSTOM + value.kind.__name__, "settings": describe(dict(value.settings))}
    name = type(value).__name__
    if _OURS.get(name) is not type(value):
        name = _CUSTOM + (getattr(value, "__name__", name) if callable(value) else name)
    return {"class": name, **_describe_fields(value)}


def _describe_array(x: Any) -> Any:
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        data = jax.random.key_data(x).tolist()
        return {"class": "key", "impl": str(jax.random.key_impl(x)), "data": data}
    if x.ndim == 0:
        return describe(x.item())
    if x.size > _LARGEST_ARRAY:
        checksum = zlib.crc32(np.asarray(x).tobytes())
        return {"class": _CUSTOM + "array", "shape": list(x.shape), "crc32": checksum}
    return {"class": "array", "dtype": str(x.dtype), "values": _nested(x.tolist())}


def _nested(values: Any) -> Any:
    return [_nested(x) for x in values] if isinstance(values, list) else describe(values)


def _describe_fields(value: Any) -> dict[str, Any]:
    if isinstance(value, Box):
        low, high = (x.flat[0] if len(np.unique(x)) == 1 else x for x in (value.low, value.high))
        bounds = {"low": _nested(low.tolist()), "high": _nested(high.tolist())}
        layout = {"shape": list(value.shape), "dtype": str(value.dtype)}
        return {**bounds, **layout, "declared": describe(value.declared)}
    if isinstance(value, MultiDiscrete):
        choices = {"nvec": value.nvec.tolist(), "start": value.start.tolist()}
        return {**choices, "declared": describe(value.declared)}
    if isinstance(value, functools.partial):
        return describe({"func": value.func, "args": value.args, "keywords": value.keywords})
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {}
    described = {}
    for field in dataclasses.fields(value):
        if field.init and not (isinstance(value, nn.Module) and field.name == "parent"):
            item = getattr(value, field.name)
            default = item is field.default and callable(item) and type(item) not in TORSOS
            described[field.name] = dict(_DEFAULT) if default else describe(item)
    return described


def rebuild(description: Json, *given: object) -> Any:
    """What was described. Each of `given` is code: an object that a part matches, or its class."""
    if isinstance(description, list):
        return tuple(rebuild(item, *given) for item in description)
    if not isinstance(description, dict):
        return description
    kind = description.get("class")
    classes = _OURS | {_CUSTOM + x.__name__: x for x in given if isinstance(x, type)}
    for code in (x for x in given if kind and x is not None and not isinstance(x, type)):
        if not differences(description, describe(code)):
            return code
    if kind and kind.startswith(_CUSTOM) and kind not in classes:
        raise CustomCodeError(in_words(description))
    parts = {
        k: rebuild(v, *given) for k, v in description.items() if k != "class" and v != _DEFAULT
    }
    match kind:
        case None:
            return parts
        case "float":
            return float(parts["value"])
        case "list":
            return list(parts["items"])
        case "dict":
            return dict(parts["items"])
        case "array":
            return np.array(parts["values"], parts["dtype"])
        case "key":
            data = jax.device_put(np.array(parts["data"], np.uint32))
            return jax.random.wrap_key_data(data, impl=parts["impl"])
    if kind not in classes:
        raise InputError(f"This jaxrl has no {kind}, which a later one saved. Upgrade jaxrl.")
    return classes[kind](**parts)


def differences(saved: Json, given: Json, name: str = "") -> list[str]:
    """Where two descriptions disagree, in words. A field that a class has gained since is free."""
    if isinstance(saved, dict) and isinstance(given, dict):
        grown = "class" in saved and saved["class"] == given.get("class")
        if saved.keys() <= given.keys() if grown else saved.keys() == given.keys():
            names = ["class"] if saved.get("class") != given.get("class") else list(saved)
            return [d for n in names for d in differences(saved[n], given[n], f"{name}.{n}")]
    return [] if saved == given else [f"{name} was {in_words(saved)} and is {in_words(given)}"]


def in_words(description: Json) -> str:
    """A description, short enough for a message."""
    if isinstance(description, dict) and "class" in description:
        name = description["class"].removeprefix(_CUSTOM)
        if name == "float":
            return str(description["value"])
        plain = [f"{k}={v!r}" for k, v in description.items() if k != "class" and _is_plain(v)]
        return f"{name}({', '.join(plain)})" if 0 < len(plain) < 6 else name
    return repr(description).replace(_CUSTOM, "")


def _is_plain(description: Json) -> bool:
    return description is not None and not isinstance(description, dict)


def describe_env(env: Env) -> dict[str, Json]:
    """Its name and options if `make` can build it, and otherwise enough to recognise it."""
    if (found := recipe(env)) is None:
        return describe(env)
    return {"name": found[0], "options": describe(found[1])}
