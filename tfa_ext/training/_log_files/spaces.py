"""The spaces of logged episodes, as a run stores them, and a task that has nothing else."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import ArraySpec, BoundedArraySpec, tensor_spec

from tfa_ext._tf._draws import Draws
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends.tensor_task import TensorTask

# Wider bounds than these are a dtype's own, which a recorder writes where it knows of none.
_WIDEST = {"i": 2**30, "u": 2**30, "f": 1e30}


def described(declared: Nest, values: Nest, is_action: bool) -> Any:
    """As JSON. Actions and integers without bounds get those of their `[N, ...]` values."""
    if isinstance(values, Mapping):
        return {"dict": {key: described(declared[key], values[key], is_action) for key in values}}
    if isinstance(values, tuple):
        return {"tuple": [described(*pair, is_action) for pair in zip(declared, values)]}
    if values.dtype.kind not in "biuf":
        raise ValueError("The logs hold text. Turn it into numbers, or give a table.")
    dtype = np.dtype(np.float32 if values.dtype.kind == "f" else declared.dtype)
    leaf = {"dtype": dtype.name, "shape": list(values.shape[1:])}
    low, high = values.min(axis=0), values.max(axis=0)
    if dtype.kind == "b" or (dtype.kind == "f" and not is_action):
        return {**leaf, "seen": [float(low.min()), float(high.max())]}
    if isinstance(declared, BoundedArraySpec) and all(
        (np.abs(bound.astype(float)) < _WIDEST[dtype.kind]).all()
        for bound in (declared.minimum, declared.maximum)
    ):
        low, high = declared.minimum, declared.maximum
    elif dtype.kind != "f":
        low = np.minimum(low, 0)
    return {**leaf, "bounds": [np.asarray(bound, dtype).tolist() for bound in (low, high)]}


def spec_of(description: Any) -> Nest:
    def spec(leaf: Mapping[str, Any]) -> ArraySpec:
        if "bounds" in leaf:
            return BoundedArraySpec(leaf["shape"], np.dtype(leaf["dtype"]), *leaf["bounds"])
        return ArraySpec(leaf["shape"], np.dtype(leaf["dtype"]))

    return _mapped(spec, description)


def _mapped(function: Callable[[Any], Any], description: Any) -> Nest:
    if "dict" in description:
        return {key: _mapped(function, part) for key, part in description["dict"].items()}
    if "tuple" in description:
        return tuple(_mapped(function, part) for part in description["tuple"])
    return function(description)


@dataclasses.dataclass(frozen=True, eq=False)
class StandIn:
    """What `environments.load` takes, for the parts of a run that ask a task for its specs."""

    spaces: Mapping[str, Any]

    def __call__(self) -> TensorTask:
        return _Noise(self.spaces["observation"], self.spaces["action"])


class _Noise(TensorTask):
    """Shows noise within the logged range, which serves to check a converted policy."""

    max_episode_steps = 50

    def __init__(self, observation: Any, action: Any) -> None:
        self._observation = observation
        self.observation_spec = tensor_spec.from_spec(spec_of(observation))
        self.action_spec = tensor_spec.from_spec(spec_of(action))

    def start(self, random: Draws) -> Nest:
        def drawn(leaf: Mapping[str, Any]) -> tf.Tensor:
            low, high = (np.float32(end) for end in leaf.get("bounds") or leaf["seen"])
            values = random.uniform(leaf["shape"], low, high)
            return (
                values if leaf["dtype"] == "float32" else tf.cast(tf.round(values), leaf["dtype"])
            )

        return _mapped(drawn, self._observation)

    def advance(self, state: Nest, action: Nest, random: Draws) -> tuple[Nest, Any, Any]:
        return self.start(random), 0.0, False
