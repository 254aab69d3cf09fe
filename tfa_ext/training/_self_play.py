"""The opponent in self-play: a pool of the run's own past policies."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import TimeStep

from tfa_ext._tf._graph import Nest
from tfa_ext.training import _randomness
from tfa_ext.training._storage import export
from tfa_ext.training.presets import Preset

_SWAPS_IN_AN_INTERVAL = 4


def check(has_actors: bool) -> None:
    if has_actors:
        raise ValueError("self_play keeps its pool in one process, so it cannot use --role.")
    if tf.config.threading.get_inter_op_parallelism_threads() == 1:
        raise ValueError(
            "self_play calls the opponent's network while the loop waits, which needs a second "
            "thread. Set TensorFlow's inter-op threads to at least 2."
        )


def opponents(settings: Preset, scripted: Sequence[Any]) -> list[Any]:
    """Each environment's `opponent` option: `None` for the pool, and `...` for the run's own."""
    if "opponent" in settings.env_options or not scripted:
        scripted = [...]
    own = max(round(settings.self_play * settings.num_envs), 1)
    return [None] * own + list(itertools.islice(itertools.cycle(scripted), settings.num_envs - own))


class Pool(tf.Module):
    """Keeps the latest copies of a policy, and has one at a time reply in all games.

    So a step costs one more call of the network, however many copies there are. Half of the time
    the newest one plays. The schedule follows `steps` alone, so that results repeat.
    """

    def __init__(
        self,
        policy: TFPolicy,
        steps: tf.Variable,
        settings: Preset,
        with_mask: Callable[[TimeStep], TimeStep],
    ) -> None:
        super().__init__()
        live, size = list(policy.variables()), settings.self_play_pool
        self.copies = [
            tf.Variable(tf.zeros([size, *each.shape], each.dtype), trainable=False) for each in live
        ]
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._player = _Player(policy, settings.num_envs, with_mask)
        # Functions keep these out of checkpoints.
        self._live, self._steps = lambda: live, lambda: int(steps.numpy())
        self._size, self._interval, self._seed = size, settings.self_play_interval, settings.seed
        self._period: int | None = None

    def __call__(self, time_step: TimeStep, waiting: np.ndarray) -> Nest:
        period = self._steps() * _SWAPS_IN_AN_INTERVAL // self._interval
        if period != self._period:
            self._period = period
            self._swap(period)
        return self._player.act(time_step, waiting)

    def _swap(self, period: int) -> None:
        count = period // _SWAPS_IN_AN_INTERVAL + 1
        for number in range(max(int(self.count.numpy()), count - self._size), count):
            for copies, variable in zip(self.copies, self._live()):
                copies.scatter_nd_update([[number % self._size]], variable[None])
        self.count.assign(count)
        random = np.random.default_rng(
            _randomness.derive(self._seed, _randomness.SELF_PLAY, period)
        )
        age = random.integers(min(count, self._size)) if random.random() < 0.5 else 0
        self._player.take([copies[(count - 1 - age) % self._size] for copies in self.copies])


class _Player:
    """A twin of the policy, with a state for each game. A plain object, so no checkpoint has it."""

    def __init__(
        self, policy: TFPolicy, games: int, with_mask: Callable[[TimeStep], TimeStep]
    ) -> None:
        self._twin, self._with_mask = export.twin(policy), with_mask
        self._state = tf.nest.map_structure(np.array, self._twin.get_initial_state(games))

    def take(self, weights: Sequence[tf.Tensor]) -> None:
        for variable, value in zip(self._twin.model_variables, weights, strict=True):
            variable.assign(value)

    def act(self, time_step: TimeStep, waiting: np.ndarray) -> Nest:
        inputs = self._with_mask(time_step), self._state
        step = self._twin.action(*tf.nest.map_structure(lambda part: part[waiting], inputs))
        for kept, new in zip(tf.nest.flatten(self._state), tf.nest.flatten(step.state)):
            kept[waiting] = new
        return tf.nest.map_structure(np.asarray, step.action)
