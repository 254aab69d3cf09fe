"""What a policy would have done in logged episodes, had it seen them up to each row."""

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.training._log_files.episodes import Part

_EPISODES_AT_ONCE = 128


class Replay:
    """`policy` reads rows as an agent sees them, so its previous actions are the logged ones."""

    def __init__(self, policy: TFPolicy) -> None:
        self._policy = policy
        self._step = tf.function(self._act, autograph=False)

    def actions(self, part: Part, seed: int) -> np.ndarray:
        """`[N, ...]`, one for each of `part`'s rows."""
        rows, found = part.rows, np.empty_like(part.rows.action)
        is_first = rows.is_first()
        reward, discount = (np.roll(column, 1) for column in (rows.reward, rows.discount))
        arrived = np.where(is_first, 0, reward), np.where(is_first, 1, discount)
        steps = TimeStep(rows.step_type, *arrived, rows.observation)
        by_length = np.argsort(part.lengths)
        for start in range(0, len(by_length), _EPISODES_AT_ONCE):
            # Repeats fill the batch, so that one trace serves.
            chosen = np.resize(by_length[start : start + _EPISODES_AT_ONCE], _EPISODES_AT_ONCE)
            lengths, state = part.lengths[chosen], self._policy.get_initial_state(len(chosen))
            for now in range(lengths.max()):
                places = part.starts[chosen] + np.minimum(now, lengths - 1)
                seen = tf.nest.map_structure(lambda leaf, places=places: leaf[places], steps)
                action, state = self._step(
                    seen, _graph.plain(state), np.array([seed + start, now], np.int64)
                )
                found[places[now < lengths]] = action.numpy()[now < lengths]
        return found

    def _act(self, time_step: TimeStep, state: Nest, key: tf.Tensor) -> tuple[tf.Tensor, Nest]:
        with _draws.keyed(_draws.key(key[0], key[1])):
            return self._policy.action(time_step, state)[:2]
