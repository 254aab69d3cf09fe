"""One gym or gymnasium environment as a TF-Agents `PyEnvironment`."""

from typing import Any

import gin
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import TimeStep

from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends.members import GymMember, InTurn
from tfa_ext.environments._backends.team_batch import TeamBatch


@gin.configurable(module="tfa_ext.environments")
class GymnasiumWrapper(PyEnvironment):
    """One gymnasium (or gym) environment as an unbatched `PyEnvironment`.

    Termination gives discount 0 and truncation keeps discount 1. The step after a LAST resets.

    Args:
      env: The environment. The wrapper steps it, and with `max_episode_steps` removes its limit.
      seed: Seeds its first reset.
      max_episode_steps: Replaces the environment's own time limit, be it longer or shorter.

    Raises:
      ValueError: If a space is not made of `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`,
        `Dict` and `Tuple`. A step raises it for a reward that is not one number, or a value that
        the declared dtype cannot hold.
    """

    def __init__(
        self, env: Any, seed: int | None = None, max_episode_steps: int | None = None
    ) -> None:
        super().__init__()
        team = InTurn([GymMember(env, max_episode_steps)])
        self._batch = TeamBatch([env], team, seed, max_episode_steps, set())

    def observation_spec(self) -> Nest:
        """Returns: The observation space as a nest of array specs, with float64 as float32."""
        return self._batch.observation_spec()

    def action_spec(self) -> Nest:
        """Returns: The action space as a nest of array specs, with float64 as float32."""
        return self._batch.action_spec()

    def seed(self, seed: int | None) -> None:
        """Seeds the next reset.

        Args:
          seed: The seed, or `None` to go on with the environment's own random numbers.
        """
        self._batch.seed(seed)

    def get_info(self) -> Any:
        """Returns: The `info` dict of the last step."""
        return self._batch.get_info()[0]

    def render(self, mode: str = "rgb_array") -> Any:
        """Draws the present state.

        Args:
          mode: gym's mode. A gymnasium environment keeps the `render_mode` that it was made with.

        Returns:
          What the environment draws: for `'rgb_array'`, uint8 `[height, width, 3]`.
        """
        return self._batch.render(mode)

    def close(self) -> None:
        """Closes the wrapped environment."""
        self._batch.close()

    def _reset(self) -> TimeStep:
        return _unbatched(self._batch.reset())

    def _step(self, action: Nest) -> TimeStep:
        return _unbatched(self._batch.step(action))


def _unbatched(time_step: TimeStep) -> TimeStep:
    return tf.nest.map_structure(lambda field: field[0, ...], time_step)
