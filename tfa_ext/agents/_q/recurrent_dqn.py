"""Recurrent DQN, after R2D2 (Kapturowski et al., 2019)."""

from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types
from tf_agents.utils import common

from tfa_ext import _targets
from tfa_ext._system import _defaults
from tfa_ext._system._configs import DqnConfig
from tfa_ext._tf import _actions, _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import arguments, base, imitation
from tfa_ext.agents._common.horizons import heads_of
from tfa_ext.agents._common.recurrent import RecurrentAgent
from tfa_ext.agents._common.rehearsal import Lessons
from tfa_ext.agents._q.base import QAgent, QLossInfo
from tfa_ext.agents._q.discount_choice import ActingValues, DiscountChoice, leading
from tfa_ext.agents._q.novelty import Novelty
from tfa_ext.agents._q.regularizer import Regularizer
from tfa_ext.networks import RecurrentQNetwork
from tfa_ext.networks._parts import LayerSource
from tfa_ext.policies._q import QPolicy
from tfa_ext.policies._trials import TrialPolicy

_OWN = _defaults.RecurrentDqn


@gin.configurable(module="tfa_ext.agents")
@arguments.listed
class RecurrentDqnAgent(QAgent, RecurrentAgent):
    """Double Q-learning with long memory. With no arguments it is `--agent=recurrent_dqn`.

    Train it on samples of `make_buffer`, about once in 32 steps. `train` and `loss` also take
    `[T]`, `[B, T]` or a list of episodes from any buffer, and weights of shape `[B]` or `[B, T]`.
    The loss is a mean over real transitions, and its `extra` is a `QLossInfo`.

    For a loss of your own, pass `td_errors_loss_fn`, or override `_loss(experience, weights,
    training=False)`. That gets `[B, T]` rows and returns a `LossInfo`. `train` descends its `loss`,
    also for the layers that a subclass adds. `q_values` and `features` give it parts to build on.

    Args:
      q_network: Any TF-Agents Q network. By default, a `RecurrentQNetwork` with a head for each
        discount. A network without `heads` learns `gamma` alone.
      epsilon_greedy: A number, one for each environment, a function that gives either, or a
        Keras `LearningRateSchedule` over the number of updates. By default it falls from 1 in the
        first updates, to a rate of each environment's own.
      burn_in: The rows that only warm up the state, in a window that does not open an episode.
      trim_padding: Whether an update skips the columns that are all padding. By default it does,
        except on the batches of `make_buffer`, whose fixed shape is faster. Under XLA it cannot.
      stored_state: Whether the collect policy records its state for windows to start from.
      target_q_network: By default, a copy of `q_network`.
      cloning: The weight of a loss that raises the values of the data's actions over the others,
        for learning from demonstrations. A function maps the batch size to `[B]` weights.
    """

    _CONFIG = DqnConfig
    _DEFAULTS = _OWN

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Network | None = None,
        optimizer: tf.keras.optimizers.Optimizer | None = None,
        *,
        burn_in: int = 0,
        trim_padding: bool | None = None,
        cloning: imitation.Cloning = 0.0,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        tf.Module.__init__(self, name=name)
        shared = arguments.taken_by(QAgent, settings)
        config = arguments.config_from(DqnConfig, settings)
        if optimizer is not None:
            config = config._unshrunk()
        config = config._of_agent(heads_of(q_network))
        self._novelty = Novelty(time_step_spec.observation) if config.novelty else None
        self._configure(
            config,
            burn_in,
            trim_padding,
            cloning,
            config.value_rescaling,
            config.damp_advantages,
            self._novelty.rewards if self._novelty else None,
        )
        heads, self._acts_by_target = self._horizons.heads, config.act_by_target
        chooses = heads and config.choose_discount
        self._choice = DiscountChoice(heads, self._horizons.shortest) if heads and chooses else None
        super().__init__(
            time_step_spec,
            action_spec,
            q_network,
            optimizer,
            target_update=(config.target_tau, config.target_period),
            gradient_clipping=config.gradient_clipping,
            **shared,
        )
        self._regularizer = None
        if config.weight_decay or config.sparsity or config.pooling:
            self._regularizer = Regularizer(config, self._q_network, self._optimizer)
        if isinstance(self._q_network, RecurrentQNetwork) and self._q_network._splits():
            # Only the cloning loss reads the mask.
            mask = tf.TensorSpec([sum(self._sizes)]) if self._splitter and cloning else ()
            self._rehearse(
                config.head_updates, _OWN.head_batch, self._q_network._feature_count(), mask
            )

    def _default_network(
        self, spec: Nest, action_spec: Nest, encoder: LayerSource | None
    ) -> Network:
        return RecurrentQNetwork(
            spec,
            action_spec,
            encoder=encoder,
            heads=self._horizons.heads,
            layer_norm=_OWN.layer_norm,
            memory_gain=_OWN.memory_gain,
        )

    def _acting(self) -> Any:
        network = self._target_q_network if self._acts_by_target else self._q_network
        if not self._horizons.heads:
            return network
        return ActingValues(network, self._horizons, self._choice and self._choice.leader)

    def _initialize(self) -> None:
        """Weights that were loaded into the policy must outlast this."""
        networks = self._q_network.variables, self._target_q_network.variables
        common.soft_variables_update(*(networks[::-1] if self._acts_by_target else networks))

    def _exploring(self, parts: Sequence[Any], updates: tf.Variable, *epsilon: Any) -> QPolicy:
        if not self._choice:
            return QPolicy(*parts, *epsilon)
        leader, shortest = self._choice.leader, self._horizons.shortest
        return TrialPolicy(*parts, *epsilon, leader=leader, updates=updates, shortest=shortest)

    def _leading(self, values: tf.Tensor) -> tf.Tensor:
        return leading(values, self._choice and self._choice.leader)

    def _train(self, experience: Trajectory, weights: types.Tensor | None) -> LossInfo:
        if self._choice:
            self._choice.observe(experience, self.train_step_counter)
        info = super()._train(experience, weights)
        if self._novelty:
            self._novelty.observe(experience)
        if self._rehearsal:
            self._rehearsal.repeat(self._train_head, self.train_step_counter, [self._optimizer])
        if self._regularizer:
            _replicas.once(self._regularizer.step)
        return info

    def _train_head(self, lessons: Lessons, turn: Any) -> None:
        with tf.GradientTape() as tape:
            outputs = self._q_network.score(lessons.features)
            outputs = self._horizons.by_discount(outputs, by_action=True)
            loss = self._fit(outputs, lessons, self._weights.for_heads())[0]
        variables = self._q_network._head_variables()
        self._descend(self._optimizer, tape.gradient(loss, variables), variables, report_as=None)

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        window, state = self._window(experience, weights), self._first_state(experience)
        rows, horizons, mask = window.rows, self._horizons, self._mask(window.rows)

        # Both networks give [K, B, L, A] outputs. A running average lags so little that
        # its head can read the online memory.
        if self._rehearsal:
            features = self._window_values(self._q_network.features, window, state, training)
            online = self._q_network.score(features)
        else:
            features, online = (), self._window_values(self._q_network, window, state, training)
        if self._rehearsal and self._acts_by_target:
            slow = self._target_q_network.score(tf.stop_gradient(features))
        else:
            slow = self._window_values(self._target_q_network, window, state)
        online, slow = (horizons.by_discount(each, by_action=True) for each in (online, slow))

        # Each head bootstraps from its own best action, and regresses on its own returns.
        # Cloning pushes the other actions far down, so under it only the best one's value is true.
        averages = rows.is_last() & (not self._cloning)
        values = _targets.state_values(online, slow, mask, averages, self._sizes)
        values, cloning_mask = horizons.to_rewards(values), mask if self._cloning else None
        regrets = (
            self._regrets(values, slow, rows) if self._corrects and not self._cloning else None
        )
        lessons = self._lessons(window, values, features, cloning_mask, regrets)
        loss, losses, taken = self._fit(online, lessons, self._sequence_weights())

        misses = self._wanted(lessons) - taken
        errors = self._leading(horizons.sized(misses))
        if training:
            self._weights.observe(losses)
            if self._regularizer:
                self._regularizer.observe(lessons, misses[horizons.shortest])
            if self._rehearsal:
                self._rehearsal.add(lessons)
            self._report(window.valid, self._leading(horizons.to_rewards(taken)), errors)
            if self._diagnostics and self._choice:
                self._diagnostics.record(discount=self._leading(tf.constant(horizons.gammas)))
        priorities = window.priorities(tf.reduce_sum(tf.abs(misses), axis=0))
        return LossInfo(
            loss + base.regularization(self._q_network),
            QLossInfo(window.in_place(errors), priorities),
        )

    def _regrets(self, values: tf.Tensor, slow: tf.Tensor, rows: Trajectory) -> tf.Tensor:
        """`[K, B, T]`: as much of what each row's action lost as the returns are to get back."""
        horizons = self._horizons
        shares = _targets.corrections(values, horizons.gammas, horizons.unit())
        # The head that seeks novelty acts in few episodes, and must not pay for the others.
        is_discount = np.arange(len(horizons.gammas), dtype=np.int32) >= horizons.shortest
        shares = tf.where(is_discount[:, None, None], shares, 1.0)
        return shares * (values - horizons.to_rewards(self._taken(slow, rows)))

    def _fit(
        self, outputs: tf.Tensor, lessons: Lessons, head_weights: Any
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The loss of `[K, B, T, A]` outputs, each head's part, and the outputs that were taken."""
        chosen = _actions.indices(
            lessons.action, self.action_spec, _graph.dimensions(lessons.valid)
        )
        taken, count = _actions.select(outputs, chosen, self._sizes), outputs.shape[0]
        pairs = zip(tf.unstack(self._wanted(lessons), count), tf.unstack(taken, count))
        losses = tf.stack([lessons.mean(self._td_errors_loss_fn(*pair)) for pair in pairs])
        loss = tf.reduce_sum(head_weights * losses)
        if self._cloning:
            mask = lessons.mask if self._splitter else None
            logits, spares_best = self._leading(outputs), self._horizons.normalizes
            penalties = imitation.conservative(logits, mask, chosen, self._sizes, spares_best)
            loss += lessons.mean(lessons.cloning_weight * penalties)
        return loss, losses, taken
