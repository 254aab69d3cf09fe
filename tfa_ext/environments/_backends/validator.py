"""Holds a batch's steps to what its environment declares. Every back end has one."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends.checks import warn_once
from tfa_ext.shapes._padding import FIRST

CAREFUL_STEPS = 256
"""These first steps are checked one by one, and later ones in groups, which costs far less."""
_GROUP_STEPS, _GROUP_BYTES = 128, 2**20
# Pixels that never pass this are more likely category codes.
_DARK = 31
# Members with seeds of their own agree on this many changes of the start once in 20,000 times.
_TELLING_AGREEMENTS, _MOST_STARTS = 9, 64


class StepValidator:
    """Watches a batch's steps, above all for observations outside their declared bounds.

    Attributes:
      categories: The fields in which such a value is refused, since an encoder would lose it. In
        the others it gets a warning.
      pictures: The fields of which to warn if their first values look like codes.
      needed_info: The entries of `info` that hindsight would need, and that are thus refused.
      late_masks: The entries of `info` that are refused, since no reset gave them as a mask.
    """

    def __init__(self, spec: Nest, said: set[str], floats: bool = True) -> None:
        self.categories: set[str] = set()
        self.pictures: set[str] = set()
        self.needed_info: set[str] = set()
        self.late_masks: tuple[str, ...] = ()
        self.steps, self.is_early = 0, True
        self.said = said
        self._names = _graph.field_names(spec, "observation")
        self._specs = tf.nest.flatten(spec)
        self._watched = [
            index
            for index, leaf in enumerate(self._specs)
            if _is_bounded(leaf) and (floats or leaf.dtype.kind != "f")
        ]
        size = sum(np.prod(leaf.shape) * leaf.dtype.itemsize for leaf in self._specs)
        self._group_rows = _GROUP_BYTES // max(size, 1)
        self._group = 1
        self._pending: list[TimeStep] = []
        self._brightest: dict[str, int] = {}
        self._same_starts = _SameStarts()

    def see(self, step: TimeStep, infos: Callable[[], Sequence[Any]]) -> None:
        if self._watched:
            self._pending.append(step)
            if len(self._pending) >= self._group:
                self.flush()
        if (
            self._same_starts.is_open
            and FIRST in step.step_type
            and self._same_starts.is_sure(step)
        ):
            warn_once(
                self.said,
                "seeds",
                "All environments play the same episodes, so they seem to ignore their seeds, and "
                "an evaluation is one episode many times. Draw from the generator that "
                "reset(seed=...) or seed(...) sets.",
            )
        if self.is_early:
            self._look_closely(step, infos())
        if self.needed_info:
            self._check_needed(infos())

    def _look_closely(self, step: TimeStep, infos: Sequence[Any]) -> None:
        self.steps += 1
        self._look_at_pictures(step.observation)
        for key in self.late_masks:
            if any(key in (info or ()) for info in infos):
                raise ValueError(
                    f"A step gave info[{key!r}], but the first reset did not, so it could not be "
                    "obeyed as a mask. Give it on resets too, or pass action_mask=none."
                )
        if self.steps == CAREFUL_STEPS:
            self.is_early = False
            self._group = min(_GROUP_STEPS, self._group_rows // len(step.discount))

    def _check_needed(self, infos: Sequence[Any]) -> None:
        for key in tuple(self.needed_info):
            if any(key in (info or ()) for info in infos):
                raise ValueError(
                    f"compute_reward or compute_terminated reads info[{key!r}], and a step gave "
                    "it. Hindsight replay keeps no info, so relabelled steps would be wrong. Put "
                    "it into the goals, or turn off `her`."
                )

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        if not pending:
            return
        _, _, discounts, observations = zip(*pending)
        leaves, stride = tf.nest.flatten(observations), len(self._specs)
        for index in self._watched:
            values = np.concatenate(leaves[index::stride])
            self._check_bounds(
                self._names[index], self._specs[index], values, np.concatenate(discounts)
            )

    def refusals(self, step: TimeStep) -> tf.Tensor:
        """In a graph: whether `see` would refuse a category of this step."""
        found = tf.constant(False)
        for name, spec, leaf in zip(self._names, self._specs, tf.nest.flatten(step.observation)):
            if name in self.categories and _is_bounded(spec):
                outside = (leaf < spec.minimum) | (leaf > spec.maximum)
                found |= tf.reduce_any(_graph.where(tf.equal(step.discount, 0), False, outside))
        return found

    def refuse_categories(self, integers: Sequence[np.ndarray], discount: np.ndarray) -> None:
        """Raises for the integer fields of a step of which `refusals` has told."""
        fields = [pair for pair in zip(self._names, self._specs) if pair[1].dtype.kind in "iu"]
        for (name, spec), values in zip(fields, integers):
            if name in self.categories and _is_bounded(spec):
                self._check_bounds(name, spec, values.astype(np.int64), discount)

    def _check_bounds(
        self, name: str, spec: BoundedArraySpec, values: np.ndarray, discount: np.ndarray
    ) -> None:
        outside = (values < spec.minimum) | (values > spec.maximum)
        if not outside.any():
            return
        # Nothing is learned from the observation at a true end.
        matters = outside & (discount > 0).reshape(-1, *[1] * len(spec.shape))
        refuses = name in self.categories and matters.any()
        message = (
            f"The environment gave {values[matters if refuses else outside][0]} in `{name}`, "
            f"outside its declared bounds, {spec.minimum} to {spec.maximum}."
        )
        if refuses:
            raise ValueError(
                f"{message} It is read as a category, which would be lost. Widen the bounds."
            )
        warn_once(self.said, name, f"{message} It is kept. If it is right, widen the bounds.")

    def _look_at_pictures(self, observation: Nest) -> None:
        for name, leaf in zip(self._names, tf.nest.flatten(observation)):
            if name in self.pictures:
                most = self._brightest[name] = max(self._brightest.get(name, 0), int(leaf.max()))
                if self.steps == CAREFUL_STEPS and 0 < most <= _DARK:
                    warn_once(
                        self.said,
                        name,
                        f"`{name}` is declared from 0 to 255 and so read as pixels, but has not "
                        f"passed {most}. If it holds category codes, declare their true bounds.",
                    )


class _SameStarts:
    """Tells when every member starts its episodes alike, although those vary."""

    def __init__(self) -> None:
        self.is_open = True
        self._starts: list[bytes] = []
        self._episodes: Any = 0

    def is_sure(self, step: TimeStep) -> bool:
        first = step.step_type == FIRST
        self._episodes = self._episodes + first
        for member in np.flatnonzero(first):
            start = b"".join(leaf[member].tobytes() for leaf in tf.nest.flatten(step.observation))
            if self._episodes[member] > len(self._starts):
                self._starts.append(start)
            self.is_open &= start == self._starts[self._episodes[member] - 1]
        shared = self._starts[: self._episodes.min()]
        changes = sum(old != new for old, new in itertools.pairwise(shared))
        is_sure = self.is_open and changes * (len(first) - 1) >= _TELLING_AGREEMENTS
        self.is_open &= not is_sure and len(self._starts) < _MOST_STARTS
        return is_sure


def _is_bounded(spec: ArraySpec) -> bool:
    """Whether the bounds say more than the dtype does."""
    if not isinstance(spec, BoundedArraySpec) or spec.dtype.kind not in "iuf":
        return False
    widest: Any = np.finfo(spec.dtype) if spec.dtype.kind == "f" else np.iinfo(spec.dtype)
    return bool((spec.minimum > widest.min).any() or (spec.maximum < widest.max).any())
