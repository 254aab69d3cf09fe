"""What our Q-learning agents share: the networks, masks, policies and the update."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.utils import common

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions, _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import base, imitation, schedules
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.agents._common.loss_window import LossWindow
from tfa_ext.agents._common.values import ValueAgent
from tfa_ext.networks import _foreign
from tfa_ext.networks._masked import Splitter, fitted
from tfa_ext.networks._memory import MemoryNetwork
from tfa_ext.networks._parts import LayerSource
from tfa_ext.policies._q import GreedyQPolicy, QPolicy

ErrorLoss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
Epsilon: TypeAlias = (
    float | Sequence[float] | Callable[[], Any] | tf.keras.optimizers.schedules.LearningRateSchedule
)


class QLossInfo(NamedTuple):
    """The `extra` of a Q-learning agent's `LossInfo`.

    Args:
      td_error: `[B, T - 1]`, each target less its value, and 0 where a row has no loss.
      priorities: `[B]`, for a prioritized buffer's `update_priorities`.
    """

    td_error: tf.Tensor
    priorities: tf.Tensor


class QAgent(ValueAgent):
    """Subclasses supply `_DEFAULTS`, `_horizons`, `_default_network` and `_loss`.

    Args:
      action_spec: Bounded integers. Of several, each has its own outputs in `q_network` and its
        own flags in a mask, side by side, and the action's value is the mean of theirs.
      optimizer: By default Adam, whose learning rate halves four times as the updates go on.
      observation_and_action_constraint_splitter: Maps an observation to the network's input
        and a mask of legal actions, which holds in acting and in targets.
      td_errors_loss_fn: Maps targets and values to a loss for each. By default, the square.
      emit_log_probability: Whether the policies give each action's log probability, which
        `policy_step.get_log_probability` finds in their info.

    Raises:
      ValueError: If the action is not bounded integers, `q_network` does not give a value for
        each action, or a number is out of its range.
    """

    _DEFAULTS: type[_defaults.RecurrentDqn | _defaults.LambdaDqn]
    _cloning: imitation.Cloning

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Network | None = None,
        optimizer: tf.keras.optimizers.Optimizer | None = None,
        *,
        observation_and_action_constraint_splitter: Splitter | None = None,
        epsilon_greedy: Epsilon | None = None,
        td_errors_loss_fn: ErrorLoss | None = None,
        normalize_observations: bool | None = None,
        encoder: LayerSource | None = None,
        train_step_counter: tf.Variable | None = None,
        emit_log_probability: bool = False,
        diagnostics: Diagnostics | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        target_q_network: Network | None = None,
        stored_state: bool = True,
        target_update: tuple[float, int | None] | None,
        gradient_clipping: float | None,
    ) -> None:
        """`target_update` is the target network's `(tau, period)`, or `None` to have none."""
        _foreign.check_kind(q_network=q_network, target_q_network=target_q_network)
        base.check_used(encoder, q_network)
        time_step_spec = tensor_spec.from_spec(time_step_spec)
        action_spec = tensor_spec.from_spec(action_spec)
        num_actions = _actions.count(action_spec)
        input_spec = whole_spec = _graph.plain(time_step_spec.observation)
        if (splitter := observation_and_action_constraint_splitter) is not None:
            splitter = fitted(splitter, whole_spec, q_network and q_network.input_tensor_spec)
            input_spec, _ = splitter(whole_spec)
        q_network = q_network or self._default_network(input_spec, action_spec, encoder)
        self._horizons.check_heads("q_network", q_network.create_variables(input_spec), num_actions)
        self._q_network = q_network
        self._network_resets = _foreign.resets(q_network, input_spec)
        self._target_update = target_update
        if target_update:
            if target_q_network is not None:
                target_q_network.create_variables(input_spec)
            self._target_q_network = common.maybe_copy_target_network_with_checks(
                q_network, target_q_network, input_spec=input_spec, name="TargetQNetwork"
            )
        self._splitter = splitter
        self._sizes = _actions.sizes(action_spec)
        self._td_errors_loss_fn = td_errors_loss_fn or common.element_wise_squared_loss
        own = self._DEFAULTS
        updates = schedules.counter() if train_step_counter is None else train_step_counter
        self._optimizer = optimizer or schedules.adam(
            schedules.halving(own.learning_rate, own.half_life, updates)
        )
        if epsilon_greedy is None:
            epsilon_greedy = schedules.Exploration(
                own.epsilon, own.epsilon_spread, own.epsilon_updates, updates
            )
        parts = time_step_spec, action_spec, self._acting(), splitter, emit_log_probability
        exploring = self._exploring(parts, updates, *_rates_and_source(epsilon_greedy, updates))
        super().__init__(
            GreedyQPolicy(*parts, exploring=exploring),
            exploring,
            base.normalizer(normalize_observations, whole_spec, splitter, q_network),
            train_step_counter=updates,
            stored_state=stored_state,
            gradient_clipping=gradient_clipping,
            diagnostics=diagnostics,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
        )
        QAgent._initialize(self)

    @_graph.no_autograph
    def q_values(self, experience: Trajectory, training: bool = False) -> tf.Tensor:
        """Unrolls the online network from the stored state, or from zero without one.

        Args:
          experience: `[B, T]` rows: as they were collected or, inside `_loss`, as that got them.
          training: Is passed to the network.

        Returns:
          `[B, T, A]`, one value for each action, in the units of the environment's reward. Of
          several discounts, it is under the one that acts.
        """
        rows, horizons = self._as_seen(experience), self._horizons
        outputs, _ = self._unroll(self._q_network, rows, self._first_state(rows), training)
        values = horizons.to_rewards(horizons.by_discount(outputs, by_action=True))
        return horizons.unscaled(self._leading(values))

    @_graph.no_autograph
    def features(self, experience: Trajectory, training: bool = False) -> tf.Tensor:
        """Unrolls the online network's memory as `q_values` does, for a head of your own.

        Args:
          experience: `[B, T]` rows: as they were collected or, inside `_loss`, as that got them.
          training: Is passed to the network.

        Returns:
          `[B, T, F]`, from the network's `features`.

        Raises:
          TypeError: If the network is not one of ours.
        """
        if not isinstance(self._q_network, MemoryNetwork):
            raise TypeError(f"A {type(self._q_network).__name__} has no features to give.")
        rows = self._as_seen(experience)
        return self._unroll(self._q_network.features, rows, self._first_state(rows), training)[0]

    def _default_network(
        self, spec: Nest, action_spec: Nest, encoder: LayerSource | None
    ) -> Network:
        raise NotImplementedError

    def _acting(self) -> Any:
        """What gives the policies one value for each action."""
        return self._q_network

    def _exploring(self, parts: Sequence[Any], updates: tf.Variable, *epsilon: Any) -> QPolicy:
        """The collect policy, from the arguments of a `QPolicy`."""
        return QPolicy(*parts, *epsilon)

    def _leading(self, values: tf.Tensor) -> tf.Tensor:
        """Of `[K, ...]` values, those of the discount that acts."""
        return values[-1]

    def _initialize(self) -> None:
        if self._target_update:
            online, target = self._q_network.variables, self._target_q_network.variables
            common.soft_variables_update(online, target)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None) -> LossInfo:
        assert self._target_update
        online, target = self._q_network, self._target_q_network
        with tf.GradientTape() as tape:
            info = self._loss(experience, weights, training=True)
        self._minimize(tape, info.loss, *self._added_variables(online, target))
        self._follow(online.variables, target.variables, *self._target_update)
        return info

    def _minimize(self, tape: tf.GradientTape, loss: tf.Tensor, *added: tf.Variable) -> None:
        variables = [*self._q_network.trainable_variables, *added]
        self._descend(self._optimizer, tape.gradient(loss, variables), variables)
        self._finish_step({"td_loss": loss})

    def _report(self, valid: tf.Tensor, values: tf.Tensor, errors: tf.Tensor) -> None:
        """Diagnostics and debug summaries of the values of the rows' actions, and their errors."""
        if self._diagnostics:
            self._diagnostics.record(
                q_mean=_replicas.count() * _replicas.masked_mean(values, valid),
                td_error=_replicas.count() * _replicas.masked_mean(tf.abs(errors), valid),
            )
        self._summarize(valid, q_values=values, td_error=errors)

    def _unroll(
        self, network: Callable[..., Any], rows: Trajectory, state: Nest, training: bool = False
    ) -> tuple[tf.Tensor, Nest]:
        observation = self._splitter(rows.observation)[0] if self._splitter else rows.observation
        if not self._network_resets:
            return _foreign.unroll_with_resets(
                network, observation, rows.step_type, state, training
            )
        return network(
            observation, step_type=rows.step_type, network_state=state, training=training
        )

    def _window_values(
        self, network: Callable[..., Any], window: LossWindow, state: Nest, training: bool = False
    ) -> tf.Tensor:
        """The network's outputs on all of the window's rows, after its burn-in."""
        state = window.warm_up(lambda rows, cold: self._unroll(network, rows, cold)[1], state)
        return self._unroll(network, window.rows, state, training)[0]

    def _mask(self, rows: Trajectory) -> tf.Tensor | None:
        return self._splitter(rows.observation)[1] if self._splitter else None

    def _taken(self, values: tf.Tensor, rows: Trajectory) -> tf.Tensor:
        """Of `[..., B, T, A]` values, those of the rows' actions."""
        chosen = _actions.indices(rows.action, self.action_spec, _graph.dimensions(rows.step_type))
        return _actions.select(values, chosen, self._sizes)

    def _cloning_losses(self, values: tf.Tensor, rows: Trajectory) -> tf.Tensor:
        """`[B, T]`, from `[B, T, A]` values."""
        chosen = _actions.indices(rows.action, self.action_spec, _graph.dimensions(rows.step_type))
        spares_best = self._horizons.normalizes
        losses = imitation.conservative(values, self._mask(rows), chosen, self._sizes, spares_best)
        return imitation.weighted(self._cloning, losses)


def _rates_and_source(
    epsilon: Epsilon, updates: tf.Variable
) -> tuple[Any, tf.Variable | tf.Module | None]:
    """`epsilon` as a function of the batch size, and what that reads."""
    if isinstance(epsilon, schedules.Exploration):
        return epsilon.__call__, updates if epsilon.clock is updates else None
    if isinstance(epsilon, tf.keras.optimizers.schedules.LearningRateSchedule):
        return lambda _: epsilon(updates), updates
    source = epsilon if isinstance(epsilon, tf.Variable | tf.Module) else None
    return lambda _: epsilon() if callable(epsilon) else epsilon, source
