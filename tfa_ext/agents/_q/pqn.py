"""Q(λ) without replay: PQN, after Gallici et al. (2024)."""

from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext import shapes
from tfa_ext._system import _defaults
from tfa_ext._system._lambda_configs import PqnConfig
from tfa_ext._tf import _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import arguments, base, minibatches
from tfa_ext.agents._q.lambda_base import LambdaAgent


@gin.configurable(module="tfa_ext.agents")
@arguments.listed
class PqnAgent(LambdaAgent):
    """Epochs of minibatch steps on a fresh rollout's λ-returns. With no arguments, `--agent=pqn`.

    `train` takes what `collect_policy` has just collected, as `[B, T]` rows that may span episodes,
    and returns the loss from before its steps. So give `FusedLoop` `on_policy=True`. Each gradient
    step counts as an update.

    Args:
      seed: Seeds the shuffling. By default it follows `tf.random.set_seed`.

    Raises:
      ValueError: If the action is not bounded integers, `q_network` does not give a value for
        each action, a number is out of its range, or a `tf.distribute` strategy is in force.
    """

    _CONFIG = PqnConfig
    _DEFAULTS = _defaults.Pqn
    _config: PqnConfig

    def __init__(self, *args: Any, seed: int | None = None, **kwargs: Any) -> None:
        base.check_own_loss(self, "Pass td_errors_loss_fn instead.")
        if tf.distribute.has_strategy():
            raise ValueError("PqnAgent trains on one device. Build it outside a strategy's scope.")
        super().__init__(
            *args,
            stored_state=True,
            target_q_network=None,
            target_update=None,
            cloning=0.0,
            **kwargs,
        )
        self._seed = _graph.pick_seed(seed)

    def _keeps_shapes(self, experience: Trajectory) -> bool:
        return True

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        return self._assess(experience, weights)[1]

    def _assess(
        self, experience: Trajectory, weights: types.Tensor | None
    ) -> tuple[Nest, LossInfo]:
        """The arguments of `_regress`, all `[B, T]`, and the present loss on them."""
        valid, weights = shapes.valid_mask(experience), base.for_each_row(weights, experience)
        targets, errors = self._returns_and_errors(experience, valid)
        info = self._loss_info(targets, targets - errors, errors, valid, weights)
        info = info._replace(extra=info.extra._replace(td_error=errors[:, :-1]))
        return (experience, targets, valid, weights), info

    def _train(self, experience: Trajectory, weights: types.Tensor | None) -> LossInfo:
        units, info = self._assess(experience, weights)
        if not self._stored_state:
            units = minibatches.single_steps(units)
        order, count = minibatches.usable_first(units[2])
        wanted_batches = self._config.num_minibatches
        size = (tf.size(order) + wanted_batches - 1) // wanted_batches
        key = _draws.key(self._seed, self.train_step_counter)

        def step(indices: tf.Tensor, wanted: tf.Tensor) -> None:
            rows, targets, valid, weights = tf.nest.map_structure(
                lambda field: tf.gather(field, indices), units
            )
            self._regress(rows, targets, valid & wanted[:, None], weights)

        def epoch(number: tf.Tensor) -> None:
            batches = tf.minimum(wanted_batches, count)
            minibatches.deal(order, count, _draws.key(key, number), batches, size, step)

        minibatches.repeat(self._config.num_epochs, epoch)
        return info
