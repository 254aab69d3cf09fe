"""DQN(λ), after Daley and Amato (2019)."""

import math
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import arguments, base, imitation
from tfa_ext.agents._common.loss_window import LossWindow
from tfa_ext.agents._q.base import QLossInfo
from tfa_ext.agents._q.lambda_base import LambdaAgent
from tfa_ext.replay_buffers import LambdaReturnCache, SequenceReplayBuffer
from tfa_ext.replay_buffers._core.storage import positive_int
from tfa_ext.replay_buffers._sequence.cached import CachedBuffer, CachedReturns, with_returns


@gin.configurable(module="tfa_ext.agents")
@arguments.listed
class LambdaDqnAgent(LambdaAgent):
    """Q-learning on λ-returns. With no arguments it is `--agent=lambda_dqn`.

    Train it on samples of `make_buffer`, about once in 4 steps, or from a `LambdaReturnCache`.
    Both bring returns of the online network. `train` and `loss` also take `[T]`, `[B, T]` or a list
    of episodes from any buffer, and then bootstrap from the target network.

    Args:
      stored_state: Whether the collect policy records its state for windows to start from.
      target_q_network: By default, a copy of `q_network`.
      target_update_tau: How far a target network moves towards its online one.
      target_update_period: The updates between those moves.
      cloning: The weight of a loss that raises the values of the data's actions over the others,
        for learning from demonstrations. A function maps the batch size to `[B]` weights.
    """

    _DEFAULTS = _defaults.LambdaDqn

    def __init__(
        self,
        *args: Any,
        target_update_tau: float = 0.02,
        target_update_period: int = 1,
        cloning: imitation.Cloning = 0.0,
        **kwargs: Any,
    ) -> None:
        base.check_range("target_update_tau", target_update_tau, 0, 1)
        base.check_range("target_update_period", target_update_period, 1)
        target_update = target_update_tau, target_update_period
        super().__init__(*args, target_update=target_update, cloning=cloning, **kwargs)

    def make_buffer(
        self, num_envs: int, capacity: int = _defaults.Replay.capacity, **options: Any
    ) -> SequenceReplayBuffer:
        """Makes the buffer that suits this agent, for any driver to fill.

        It keeps a `LambdaReturnCache`, and refreshes that as it is drawn from. A sample's
        `policy_info` carries the returns, so give `train` the sample as it comes.

        Args:
          num_envs: The environments that step together.
          capacity: The rows kept, over all of them.
          **options: For `SequenceReplayBuffer`, such as `seed`, `device` and `thread_safe`.

        Returns:
          A buffer whose `can_sample()`, `sample()` and `as_dataset()` need no argument.

        Raises:
          ValueError: If a size is not a positive whole number, or free memory cannot hold the rows.
        """
        length = math.ceil(positive_int("capacity", capacity) / positive_int("num_envs", num_envs))
        if length <= _defaults.Cache.block_size:
            raise ValueError(
                f"capacity={capacity} cannot hold a block of {_defaults.Cache.block_size} steps "
                f"for each of num_envs={num_envs} environments. Raise it."
            )
        entry_length = _defaults.Cache.entry_length(self._stored_state)
        return CachedBuffer(self, num_envs, length, entry_length, **options)

    @_graph.no_autograph
    def train_on_returns(self, experience: Trajectory, returns: Any, valid: Any) -> LossInfo:
        """Makes one update, which moves the values of the rows' actions towards `returns`.

        Args:
          experience: `[B, T]` rows. A network with memory unrolls them from their stored state.
          returns: `[B, T]` targets.
          valid: Bool `[B, T]`, the rows that carry a loss.

        Returns:
          A `LossInfo` whose `extra` is a `QLossInfo`, with a `td_error` of `[B, T]`.
        """
        return self.train(with_returns(experience, returns, valid))

    @_graph.no_autograph
    def train_on_cache(self, cache: LambdaReturnCache) -> tf.Tensor:
        """Refreshes a cache, and makes its `updates_per_refresh` updates on samples from it.

        `cache.train()` runs this as one graph.

        Args:
          cache: A `LambdaReturnCache` that was built on this agent.

        Returns:
          The mean loss, a scalar. It is 0 if the cache drew no transition.
        """
        cache.refresh()
        # Tiny blocks may hold nothing but boundary rows.
        count = tf.where(cache.can_sample(), cache.updates_per_refresh, 0)
        _, total = tf.while_loop(
            lambda done, _: done < count,
            lambda done, total: (done + 1, total + self.train_on_returns(*cache.sample()).loss),
            (0, 0.0),
            parallel_iterations=1,
        )
        return total / tf.cast(cache.updates_per_refresh, tf.float32)

    def _spec_for(self, experience: Trajectory) -> Nest:
        if not isinstance(cached := experience.policy_info, CachedReturns):
            return super()._spec_for(experience)
        spec = super()._spec_for(experience._replace(policy_info=cached.info))
        return with_returns(spec, tf.TensorSpec([]), tf.TensorSpec([], tf.bool))

    def _keeps_shapes(self, experience: Trajectory) -> bool:
        return isinstance(experience.policy_info, CachedReturns) or super()._keeps_shapes(
            experience
        )

    def _transitions(self, experience: Trajectory) -> tf.Tensor:
        cached = experience.policy_info
        return (
            cached.valid if isinstance(cached, CachedReturns) else super()._transitions(experience)
        )

    def _train(self, experience: Trajectory, weights: types.Tensor | None) -> LossInfo:
        if not isinstance(experience.policy_info, CachedReturns):
            return super()._train(experience, weights)
        base.check_own_loss(self, "Pass td_errors_loss_fn, or train on windows, with no cache.")
        return self._regress(*_regression_batch(experience, weights))

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        if isinstance(experience.policy_info, CachedReturns):
            return self._regression_loss(*_regression_batch(experience, weights), training=training)
        window, state = LossWindow(experience, weights, burn_in=0), self._first_state(experience)
        values = self._window_values(self._q_network, window, state, training)
        taken = self._taken(values, window.rows) * self._horizons.unit()
        target_values = tf.stop_gradient(self._window_values(self._target_q_network, window, state))
        targets = self._returns(window.rows, target_values * self._horizons.unit(), window.valid)
        losses = self._losses(targets, taken)
        if self._cloning:
            losses += self._cloning_losses(values, window.rows)
        loss = _replicas.masked_mean(losses, window.valid, window.weights)
        errors = targets - taken
        if training:
            self._report(window.valid, taken, errors)
        return LossInfo(
            loss + base.regularization(self._q_network),
            QLossInfo(window.in_place(errors), window.priorities(errors)),
        )


def _regression_batch(
    experience: Trajectory, weights: types.Tensor | None
) -> tuple[Trajectory, Any, Any, Any]:
    targets, valid, info = experience.policy_info
    rows = experience._replace(policy_info=info)
    return rows, tf.cast(targets, tf.float32), valid, base.for_each_row(weights, rows)
