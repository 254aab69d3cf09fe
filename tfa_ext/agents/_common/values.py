"""The base of the agents that learn action values: normalising, targets and added layers."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import Trajectory
from tf_agents.utils import common

from tfa_ext import shapes
from tfa_ext._tf import _graph, _replicas
from tfa_ext._tf._moments import Normalizer
from tfa_ext.agents._common import schedules
from tfa_ext.agents._common.base import SequenceAgent
from tfa_ext.agents._common.horizons import Horizons
from tfa_ext.policies._normalizing import normalizing
from tfa_ext.shapes import _batching

# The agent whose `_train` or `_loss` is running, and whose rows are thus normalised already.
_UPDATING: contextvars.ContextVar[SequenceAgent | None] = contextvars.ContextVar(
    "updating", default=None
)


class ValueAgent(SequenceAgent):
    """`train` moves the running statistics, and then gives `_train` normalised rows.

    The statistics move first, since Adam would long remember one gradient of the wrong size.
    """

    _horizons: Horizons

    def __init__(
        self, policy: TFPolicy, collect_policy: TFPolicy, normalizer: Normalizer, **shared: Any
    ) -> None:
        self._normalizer = normalizer
        super().__init__(
            normalizing(policy, normalizer), normalizing(collect_policy, normalizer), **shared
        )

    def _train_on_sequences(self, experience: Trajectory, **options: Any) -> LossInfo:
        with self._updating():
            return super()._train_on_sequences(self._take_in(experience), **options)

    def _loss_on_sequences(self, experience: Trajectory, **options: Any) -> LossInfo:
        """Gives what `train` would report, and then puts the statistics back."""
        if _UPDATING.get() is self:
            return super()._loss_on_sequences(experience, **options)
        before = [(variable, tf.identity(variable)) for variable in self._statistics()]
        try:
            with self._updating():
                return super()._loss_on_sequences(self._take_in(experience), **options)
        finally:
            for variable, value in before:
                variable.assign(value)

    def _take_in(self, experience: Trajectory) -> Trajectory:
        """Moves `_statistics`, and gives the rows as the networks see them."""
        self._normalizer.update(experience, self._transitions(experience))
        rows = self._normalizer.apply(experience)
        self._horizons.observe(rows)
        return rows

    def _transitions(self, experience: Trajectory) -> tf.Tensor:
        return shapes.valid_mask(experience)

    def _statistics(self) -> Sequence[tf.Variable]:
        return [*self._normalizer.variables, *self._horizons.variables]

    def _as_seen(self, experience: Trajectory) -> Trajectory:
        """For a public method, which a subclass's `_loss` may call with the rows that it got."""
        spec = _graph.plain(self.time_step_spec.observation)
        fields = _batching.leaves_for(experience.observation, spec, exact=False, path="observation")
        experience = experience._replace(observation=tf.nest.pack_sequence_as(spec, fields))
        experience = tf.nest.map_structure(tf.convert_to_tensor, experience)
        if _UPDATING.get() is self:
            return experience
        given = _graph.field_names(experience.observation, "observation")
        wanted = _graph.field_names(self.time_step_spec.observation, "observation")
        if len(given) < len(wanted):
            raise ValueError(
                f"The rows' observations have the fields {given}, but the agent reads {wanted}. "
                "Pass rows as they were collected, such as those of its buffer."
            )
        return self._normalizer.apply(experience)

    @contextlib.contextmanager
    def _updating(self) -> Iterator[None]:
        token = _UPDATING.set(self)
        try:
            yield
        finally:
            _UPDATING.reset(token)

    def _added_variables(self, *own: Network | tf.Variable) -> list[tf.Variable]:
        """Those of the layers that a subclass holds. Ask after `_loss`, which may build them."""
        parts = [[part] if isinstance(part, tf.Variable) else part.variables for part in own]
        known = {id(variable) for part in parts for variable in part}
        return [variable for variable in self.trainable_variables if id(variable) not in known]

    def _follow(self, online: Any, targets: Any, tau: float, period: int | None) -> None:
        """Moves `targets` towards `online`, after every `period`-th update.

        With `None` the period grows, since late in a run the weights' moves are mostly noise.
        """
        updates = self.train_step_counter

        def move() -> None:
            common.soft_variables_update(online, targets, tau, tau_non_trainable=1.0)

        def move_if_due() -> None:
            _graph.when(tf.equal(updates % (period or schedules.period(updates)), 0), move)

        _replicas.once(move if period == 1 else move_if_due)
