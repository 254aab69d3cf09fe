"""Keeps the best policy's weights, and exports policies that need only TensorFlow."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy

from tfa_ext._system import _paths
from tfa_ext._tf._checkpoints import StoredGraph
from tfa_ext.policies._export import Exporter
from tfa_ext.training._storage import files


class Rank(NamedTuple):
    """An evaluation's claim to `best_policy`.

    Attributes:
      mean: The mean return.
      cut_at: The steps after which episodes were cut, or 0.
      may_flatter: Whether one of those had earned nothing, or paid. Its remaining steps would then
        add costs, whereas cutting an episode that earns only understates its return.
    """

    mean: float
    cut_at: int
    may_flatter: bool

    def matches(self, other: "Rank") -> bool:
        """Whether it is at least as good. Two that are cut must be cut at the same length."""
        if self.cut_at == other.cut_at or self.may_flatter == other.may_flatter:
            return self.mean >= other.mean
        return other.may_flatter


class BestWeights(tf.Module):
    """A copy of a policy's variables. Copying takes a millisecond, and an export seconds."""

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__()
        live = list(policy.variables())
        self._live = lambda: live
        self._copies = [tf.Variable(variable, trainable=False) for variable in live]

    def remember(self) -> None:
        for copy, variable in zip(self._copies, self._live()):
            copy.assign(variable)

    def recall(self) -> None:
        for copy, variable in zip(self._copies, self._live()):
            variable.assign(copy)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        current = [variable.numpy() for variable in self._live()]
        try:
            self.recall()
            yield
        finally:
            for value, variable in zip(current, self._live()):
                variable.assign(value)


def export(
    folder: Path, policy: TFPolicy, step: int, best: BestWeights, best_step: int | None
) -> None:
    """Writes the policy as it is now and, if there was an evaluation, at its best."""
    train_step = tf.Variable(step, dtype=tf.int64, trainable=False)
    exporter = Exporter(policy, train_step)
    files.replace_directory(folder / files.EXPORTS["final"], exporter.write)
    if best_step is not None:
        train_step.assign(best_step)
        with best.in_use():
            files.replace_directory(folder / files.EXPORTS["best"], exporter.write)


def stored_weights(export: Path) -> list[np.ndarray]:
    """The values of an exported policy's `variables()`, in their order."""
    try:
        stored = StoredGraph(str(_paths.literal(export) / "variables" / "variables"))
        members = stored.children(stored.find("model_variables"))
        roots = {str(at): (None, members[str(at)]) for at in range(len(members))}
        return [stored.reader.get_tensor(pair.key) for pair in stored.pairs(roots)]
    except (tf.errors.OpError, ValueError) as error:
        raise ValueError(f"The export {export} is missing or damaged: {error}") from error


def stored_step(export: Path) -> int:
    """The steps that an export was trained for, or -1 if it does not say. None of it is run."""
    try:
        stored = StoredGraph(str(_paths.literal(export) / "variables" / "variables"))
        pairs = stored.pairs({"step": (None, stored.find("train_step"))})
        return max((int(stored.reader.get_tensor(pair.key)) for pair in pairs), default=-1)
    except (tf.errors.OpError, ValueError) as error:
        raise ValueError(f"The export {export} is missing or damaged: {error}") from error


def twin(policy: TFPolicy, step: int = -1) -> Any:
    """A policy of any kind again, with variables of its own: `model_variables`, in their order."""
    with tempfile.TemporaryDirectory() as folder:
        Exporter(policy, tf.Variable(step, dtype=tf.int64, trainable=False)).write(Path(folder))
        return tf.saved_model.load(folder)
