"""The loop of a run that learns from logs. Its steps are updates."""

from collections.abc import Callable

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import Normalizer
from tfa_ext.agents._offline.iql import IqlAgent
from tfa_ext.training import _randomness
from tfa_ext.training._logs import stream
from tfa_ext.training._logs.episodes import Part
from tfa_ext.training._loop import progress
from tfa_ext.training._loop.base import Loop


class LogLoop(Loop):
    """`episodes` is called at the first update, so a run that only predicts needs no logs."""

    def __init__(
        self,
        agent: IqlAgent,
        normalizer: Normalizer,
        episodes: Callable[[], Part],
        steps: tf.Variable,
        seed: int,
        compiles: bool,
    ) -> None:
        super().__init__(steps)
        self._compiles = compiles
        self._stream: stream.Stream | None = None

        def update(rows: Trajectory, state: Nest) -> tuple[tf.Tensor, Nest]:
            _randomness.seed_graph(seed)
            return agent.update(normalizer.apply(rows), state)

        # A function keeps the agent out of this module's checkpoint.
        def begin() -> stream.Stream:
            part, now = episodes(), int(steps.numpy())
            if not now:
                stream.calibrate(normalizer, part)
                agent.calibrate(stream.sample(part))
            state, order = agent.policy.get_initial_state(1), _randomness.derive(seed, now)
            return stream.Stream(update, part.rows, part, state, order, compiles)

        self._begin = begin

    @property
    def compiles(self) -> str | None:
        return None if self._stream is None else "the update" if self._compiles else "nothing"

    def run(self, steps: int) -> progress.Progress:
        self._stream = self._stream or self._begin()
        with progress.nan_as_error(self.steps):
            loss = self._stream.run(steps)
        self.steps.assign_add(steps)
        return progress.summarize(0, 0, 0, loss, steps)
