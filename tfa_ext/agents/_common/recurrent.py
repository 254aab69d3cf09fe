"""What the two recurrent agents share: their config, their lessons and their buffer."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext import _targets
from tfa_ext._system import _defaults
from tfa_ext._system._configs import RecurrentConfig
from tfa_ext._tf import _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import base, imitation
from tfa_ext.agents._common.horizons import Bands, Horizons, LossWeights
from tfa_ext.agents._common.loss_window import LossWindow
from tfa_ext.agents._common.rehearsal import Lessons, Rehearsal
from tfa_ext.agents._common.values import ValueAgent
from tfa_ext.replay_buffers import SequenceReplayBuffer
from tfa_ext.replay_buffers._core.storage import bytes_per_row, positive_int

_MOST_BYTES_A_SAMPLE = 2**24
# In typical rewards. Less learns control slowly, and without any, values diverge on many actions.
_TOLERANCE = 30.0


class RecurrentAgent(ValueAgent):
    _DEFAULTS: type[_defaults.Recurrent]
    _rehearsal: Rehearsal | None = None

    def _configure(
        self,
        config: RecurrentConfig,
        burn_in: int,
        trim_padding: bool | None,
        cloning: imitation.Cloning,
        rescale: bool = False,
        damp: bool = False,
        bonus: Callable[[Trajectory], tf.Tensor] | None = None,
    ) -> None:
        base.check_range("burn_in", burn_in, 0)
        self._burn_in, self._trim_padding = burn_in, trim_padding
        self._cloning = imitation.checked(cloning)
        self._lambda, self._n_step = config.lambda_, config.n_step
        self._corrects = config.correct_returns and not config.n_step
        kind = Bands if config.bands and config.shorter_gammas else Horizons
        gammas, normalize = config._head_gammas(), bool(config.normalize_values)
        damp = damp or kind is Bands
        self._horizons = kind(gammas, config.reward_scale, normalize, rescale, damp, bonus)
        self._weights = LossWeights(gammas)

    def _rehearse(self, updates: int, batch_size: int, features: int, mask: Nest) -> None:
        """Gives the heads their own updates, unless those would leave out a subclass's loss."""
        if not updates or base.has_own_loss(self):
            return
        spec = Lessons(
            features=tf.TensorSpec([features]),
            action=self.action_spec,
            mask=mask,
            returns=tf.TensorSpec([len(self._horizons.gammas)]),
            valid=tf.TensorSpec([], tf.bool),
            weight=tf.TensorSpec([]),
            cloning_weight=tf.TensorSpec([]) if self._cloning else (),
        )
        self._rehearsal = Rehearsal(spec, updates, batch_size)

    def _lessons(
        self, window: LossWindow, values: tf.Tensor, features: Any, mask: Any, regrets: Any
    ) -> Lessons:
        """The window's rows with their returns, from `[K, B, L]` values of states.

        The returns get the later rows' `regrets` back, unless those are `None`.
        """
        horizons, rows = self._horizons, window.rows
        returns = _targets.whole_returns(
            horizons.scaled(rows),
            window.valid,
            values,
            horizons.gammas,
            self._lambda,
            self._n_step,
            regrets,
            _TOLERANCE * horizons.unit(),
        )
        cloning = imitation.weighted(self._cloning, tf.ones_like(rows.reward))
        return Lessons(
            features=features,
            action=rows.action,
            mask=() if mask is None else mask,
            returns=tf.stop_gradient(tf.transpose(returns, [1, 2, 0])),
            valid=window.valid,
            weight=window.weights,
            cloning_weight=cloning if self._cloning else (),
        )

    def _sequence_weights(self) -> Any:
        """Of the discounts, in the loss on a sequence. It may have to teach the heads too."""
        return self._weights.for_memory if self._rehearsal else self._weights.for_heads()

    def _wanted(self, lessons: Lessons) -> tf.Tensor:
        """The returns as `[K, B, T]`, in the units that the heads learn in."""
        return self._horizons.to_outputs(tf.transpose(lessons.returns, [2, 0, 1]))

    def make_buffer(
        self, num_envs: int, capacity: int | None = None, **options: Any
    ) -> SequenceReplayBuffer:
        """Makes the buffer that suits this agent, for any driver to fill.

        A sample is one sequence of 512 rows that starts with an episode and runs on through later
        ones, so that the gradient of a late reward reaches an early cue. Where episodes are longer,
        it grows to hold them, up to 4,224 rows. While a driver keeps adding, most of SAC's samples
        come from the newest rows; `recent_share=1` draws all alike.

        Args:
          num_envs: The environments that step together.
          capacity: The rows kept, over all of them. By default 200,000, or as many as give each
            environment two of the longest sequences. None is longer than an environment's share.
          **options: For `SequenceReplayBuffer`, such as `seed`, `device` and `thread_safe`.

        Returns:
          A buffer whose `can_sample()`, `sample()` and `as_dataset()` need no argument.

        Raises:
          ValueError: If a size is not a positive whole number, or free memory cannot hold the rows.
        """
        num_envs = positive_int("num_envs", num_envs)
        longest = affordable(self.collect_data_spec, _defaults.Recurrent.most_rows)
        if capacity is None:
            sequence = max(longest, self._burn_in + _defaults.Recurrent.rows)
            capacity = _defaults.Recurrent.capacity(num_envs, sequence)
        length = math.ceil(positive_int("capacity", capacity) / num_envs)
        batch_size = _defaults.Recurrent.batch_size
        rows = _defaults.Recurrent.packed_rows(batch_size, length)
        if self._burn_in + rows > length:
            raise ValueError(
                f"capacity={capacity} cannot hold a sequence of {self._burn_in + rows} rows for "
                f"each of num_envs={num_envs} environments. Raise it."
            )
        own = {
            "episode_ends": "pack",
            "stride": rows - 1,
            "sparse_state": self._stored_state,
            "sample_shape": (batch_size, self._burn_in + rows),
        }
        if "episode_ends" not in options:
            own["recent_share"] = self._DEFAULTS.recent_share
        if not (self._burn_in or {"episode_ends", "sample_shape"} & set(options)):
            own["longest_sample"] = min(longest, length)
        return SequenceReplayBuffer(self.collect_data_spec, num_envs, length, **{**own, **options})

    def _keeps_shapes(self, experience: Trajectory) -> bool:
        if self._trim_padding is not None:
            return _xla.is_compiling() or not self._trim_padding
        size, rows = experience.step_type.shape
        is_own = size == _defaults.Recurrent.batch_size and (
            rows is None or rows - self._burn_in >= _defaults.Recurrent.rows
        )
        return _xla.is_compiling() or is_own

    def _window(self, experience: Trajectory, weights: tf.Tensor | None) -> LossWindow:
        return LossWindow(experience, weights, self._burn_in, not self._keeps_shapes(experience))


def affordable(spec: Trajectory, rows: int) -> int:
    """Fewer `rows` where observations are large, since an update holds many copies of each."""
    row_bytes = bytes_per_row(tf.nest.flatten(spec.observation))
    return max(min(rows, _MOST_BYTES_A_SAMPLE // max(row_bytes, 1)), 2)
