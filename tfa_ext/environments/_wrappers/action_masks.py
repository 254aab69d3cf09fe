"""Finds a task's mask of legal actions, in its observation or in its `info`."""

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gin
import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, PyEnvironmentBaseWrapper
from tf_agents.specs import ArraySpec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._backends.checks import MASK_NAMES as NAMES
from tfa_ext.environments._wrappers import action_code
from tfa_ext.environments._wrappers.unwrapping import batch_inside
from tfa_ext.shapes._padding import LAST

FIELD = NAMES[0]
EACH, JOINT, PADDED = (
    "for each integer's values",
    "for each action",
    "in a row for each integer",
)


def layout(mask_spec: Nest, sizes: tuple[int, ...]) -> str | None:
    """What a mask's flags stand for, given each integer's number of values, if they fit at all."""
    shapes = [tuple(leaf.shape) for leaf in tf.nest.flatten(mask_spec)]
    total = sum(map(math.prod, shapes))
    if not sizes:
        return None
    if len(sizes) == 1:
        return JOINT if total == sizes[0] else None
    if shapes == [sizes]:
        return JOINT
    if total == sum(sizes):
        return EACH
    if shapes == [(len(sizes), max(sizes))]:
        return PADDED
    return JOINT if shapes == [(math.prod(sizes),)] else None


class Offer(NamedTuple):
    """Something that is named like a mask."""

    # In the observation, once a mask from `info` has been moved there.
    path: tuple[str, ...]
    spec: Nest
    info_key: str | None = None

    @property
    def name(self) -> str:
        return self.info_key or self.path[-1]

    def __str__(self) -> str:
        return (
            f"info[{self.info_key!r}]"
            if self.info_key
            else ".".join(("observation", *map(str, self.path)))
        )


def offered(batch: Batch) -> list[Offer]:
    """The observation's fields, the outer ones first, and then the `info` of a reset."""
    found = list(_fields(batch.observation_spec(), ()))
    if isinstance(batch, PyEnvironment):
        batch.reset()
        info = _infos(batch)[0]
        for key in NAMES:
            if info.get(key) is not None:
                found.append(Offer((FIELD,), ArraySpec(_arrays(info[key]).shape, bool), key))
    return found


def _fields(spec: Nest, path: tuple[str, ...]) -> Iterator[Offer]:
    if isinstance(spec, Mapping):
        yield from (Offer((*path, name), spec[name]) for name in NAMES if name in spec)
        for key, member in spec.items():
            if key not in NAMES:
                yield from _fields(member, (*path, key))


def splitter(path: tuple[str, ...], spec: Nest, sizes: tuple[int, ...], joint: bool) -> Any:
    """Splits off the mask at `path`, whose spec is `spec`, as a bool for each output of a head.

    From specs it splits off the mask's own specs.
    """
    kind, specs = layout(spec, sizes), tf.nest.flatten(spec)
    places: Any = None
    if kind == PADDED:
        places = np.concatenate(
            [row * max(sizes) + np.arange(n, dtype=np.int64) for row, n in enumerate(sizes)]
        )
    if kind != JOINT and joint:
        each = np.arange(sum(sizes), dtype=np.int64) if places is None else places
        starts = np.cumsum((0, *sizes[:-1]))[:, None]
        places = each[starts + np.indices(sizes).reshape(len(sizes), -1)]

    def flags(leaf: tf.Tensor, leaf_spec: Any) -> tf.Tensor:
        leaf = tf.cast(leaf, tf.bool)
        if len(leaf_spec.shape) == 1:
            return leaf
        outer = _graph.dimensions(leaf)[: leaf.shape.rank - len(leaf_spec.shape)]
        return tf.reshape(leaf, [*outer, math.prod(leaf_spec.shape)])

    def split(observation: Nest) -> tuple[Nest, Any]:
        mask = functools.reduce(operator.getitem, path, observation)
        rest = without(observation, path)
        # A mask that is all there is to see stays in sight.
        rest = rest if tf.nest.flatten(rest) else observation
        leaves = tf.nest.flatten(mask)
        if isinstance(leaves[0], tf.TypeSpec | ArraySpec):
            return rest, mask
        mask = tf.concat(list(map(flags, leaves, specs)), axis=-1)
        if places is not None:
            mask = tf.gather(mask, places, axis=mask.shape.rank - 1)
        return rest, tf.reduce_all(mask, axis=-2) if np.ndim(places) == 2 else mask

    return split


def without(observation: Nest, path: tuple[str, ...]) -> Nest:
    rest = dict(observation)
    if len(path) > 1:
        return {**rest, path[0]: without(rest[path[0]], path[1:])}
    del rest[path[0]]
    return next(iter(rest.values())) if len(rest) == 1 else rest


def _infos(env: PyEnvironment) -> list[Mapping[str, Any]]:
    batch = batch_inside(env)
    infos = batch.member_infos() if batch else [env.get_info()]
    return [info if isinstance(info, Mapping) else {} for info in infos]


def _arrays(mask: Any) -> Nest:
    """gymnasium gives a tuple or a dict of masks for several integers, with `None` for floats."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask)]
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        parts = [np.ravel(_arrays(part)) for part in mask if part is not None]
        if isinstance(mask, tuple) or len({len(part) for part in parts}) > 1:
            return np.concatenate(parts)
    return np.asarray(mask, bool)


@gin.configurable(module="tfa_ext.environments")
class InfoMaskWrapper(PyEnvironmentBaseWrapper):
    """Moves the mask of legal actions from `info` into the observation, as a run does.

    A dict observation gains the bool field `action_mask`. Any other becomes a dict of
    `observation` and `action_mask`. An episode's last step may lack the mask, and then allows all.

    Args:
      env: A batch from `load`, or an unbatched `PyEnvironment`. It is reset once, to find the mask,
        so seed it afterwards.
      key: The mask's name in `info`. By default `action_mask`, or else `mask`.

    Raises:
      ValueError: If the `info` of a reset holds no mask that fits the actions. A step raises it
        if its mask is missing or has another shape.
    """

    def __init__(self, env: PyEnvironment, key: str | None = None) -> None:
        super().__init__(env)
        env.reset()
        info, sizes = _infos(env)[0], action_code.part_sizes(env.action_spec())
        for name in [key] if key else NAMES:
            if info.get(name) is not None and layout(_arrays(info[name]), sizes):
                self._key, self._spec = name, ArraySpec(_arrays(info[name]).shape, bool)
                return
        raise ValueError(
            f"The `info` of a reset must hold `{key or FIELD}`, with one flag for each action."
        )

    def observation_spec(self) -> Nest:
        """Returns: The wrapped environment's spec, with the field `action_mask`."""
        return with_mask(self._env.observation_spec(), self._spec)

    def time_step_spec(self) -> TimeStep:
        """Returns: The wrapped environment's spec, with the extended observation."""
        return self._env.time_step_spec()._replace(observation=self.observation_spec())

    def seed(self, seed: int | None) -> Any:
        """Seeds the wrapped environment.

        Args:
          seed: What its `seed` takes.

        Returns:
          What its `seed` returns.
        """
        return self._env.seed(seed)

    def close(self) -> None:
        """Closes the wrapped environment."""
        self._env.close()

    def _reset(self) -> TimeStep:
        return self._masked(self._env.reset())

    def _step(self, action: Nest) -> TimeStep:
        return self._masked(self._env.step(action))

    def _masked(self, time_step: TimeStep) -> TimeStep:
        infos, shape = _infos(self._env), self._spec.shape
        masks = np.ones((len(infos), *shape), bool)
        for index, info in enumerate(infos):
            mask = info.get(self._key)
            if mask is None and np.ravel(time_step.step_type)[index] == LAST:
                continue
            mask = mask if isinstance(mask, np.ndarray) else _arrays(mask)
            if mask.shape != shape:
                raise ValueError(
                    f"info[{self._key!r}] had the shape {shape} at the first reset, and is now "
                    f"{info.get(self._key)!r}. Give the mask on every reset and step."
                )
            masks[index] = mask
        observation = with_mask(time_step.observation, masks if self.batched else masks[0])
        return time_step._replace(observation=observation)


def with_mask(observation: Nest, mask: Any) -> Nest:
    fields = observation if isinstance(observation, Mapping) else {"observation": observation}
    return {**fields, FIELD: mask}


def from_infos(stored: Nest, rows: int) -> np.ndarray:
    """`[rows, ...]` masks, from a dataset's entry of `infos`."""
    if isinstance(stored, tuple):
        parts = [np.reshape(part, (len(part), -1)) for part in tf.nest.flatten(stored)]
        stored = np.concatenate(parts, axis=1)
    if len(stored) != rows:
        raise ValueError(
            f"its masks have {len(stored)} rows, but need one for each of {rows} observations."
        )
    return np.asarray(stored, bool)
