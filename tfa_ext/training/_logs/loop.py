"""The loop of a run that learns from logs. Its steps are updates."""

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._tf._graph import Nest
from tfa_ext.training import _randomness, presets
from tfa_ext.training._components import RunComponents
from tfa_ext.training._logs import stream
from tfa_ext.training._logs.advantages import Advantages
from tfa_ext.training._logs.model import fitted_model
from tfa_ext.training._loop import progress
from tfa_ext.training._loop.base import Loop


class LogLoop(Loop):
    """The logs are read at the first update, so a run that only predicts needs none."""

    def __init__(self, components: RunComponents, settings: presets.Offline) -> None:
        super().__init__(components.steps)
        self._compiles = bool(settings.xla)
        self._stream: stream.Stream | None = None
        # A function keeps the agent out of this module's checkpoint.
        self._begin = lambda: _stream(components, settings)

    @property
    def compiles(self) -> str | None:
        return None if self._stream is None else "the update" if self._compiles else "nothing"

    def run(self, steps: int) -> progress.Progress:
        self._stream = self._stream or self._begin()
        with progress.nan_as_error(self.steps):
            loss = self._stream.run(steps)
        self.steps.assign_add(steps)
        return progress.summarize(0, 0, 0, loss, steps)


def _stream(components: RunComponents, settings: presets.Offline) -> stream.Stream:
    agent, part = components.parts.agent, components.own_logs.learning
    seed, now = components.seed(_randomness.TRAINING), int(components.steps.numpy())
    if not now:
        stream.calibrate(components.normalizer, part)
    model = fitted_model(components, part, _randomness.TRAINING)
    advantages = Advantages(model, part, settings.gamma, settings.inverse_temperature, seed)

    def update(rows: Trajectory, states: Nest) -> tuple[tf.Tensor, Nest]:
        _randomness.seed_graph(seed)
        weights, models = advantages.weights(rows, states[0])
        loss, agents = agent.update(components.normalizer.apply(rows), weights, states[1])
        components.diagnostics.record(q_mean=advantages.mean_value)
        return loss, (models, agents)

    states = model.initial_state, agent.policy.get_initial_state(1)
    order = _randomness.derive(seed, now)
    return stream.Stream(update, part.rows, part, states, order, bool(settings.xla))
