"""The three tables of a run: experience, weights, and the actors' reports."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.experimental.distributed.reverb_variable_container import ReverbVariableContainer

from tfa_ext._system import _versions
from tfa_ext.replay_buffers import ReverbReplayBuffer
from tfa_ext.replay_buffers._reverb.connection import Connection
from tfa_ext.training._components import RunComponents
from tfa_ext.training.presets import Replay

EXPERIENCE, _WEIGHTS, _REPORTS = "experience", "variables", "reports"
# A table counts items, and how long episodes are is not known beforehand.
_STEPS_IN_AN_EPISODE = 100
_BATCHES_OF_SLACK = 8
_UNREAD_REPORTS = 2


class Report(NamedTuple):
    """What actors did: their steps, and the ended episodes' count, returns and lengths, summed."""

    steps: float
    episodes: float
    returns: float
    lengths: float


def replay_settings(components: RunComponents) -> Replay:
    assert isinstance(components.settings, Replay)
    return components.settings


def window(components: RunComponents) -> tuple[int | None, int]:
    """The length and the stride of the run's windows."""
    return components.parts.loop_options.num_steps, components.parts.stride


def is_packed(components: RunComponents) -> bool:
    return components.parts.episode_ends == "pack"


def build(components: RunComponents, samples_per_insert: float | None) -> list[Any]:
    """`samples_per_insert` is by default what gives `updates_per_step`. 0 lifts the limit."""
    reverb, settings = _versions.require_reverb(), replay_settings(components)
    length, stride = window(components)
    item_steps = stride if length else _STEPS_IN_AN_EPISODE
    # Each episode starts an item, however long the stride is.
    item_steps = min(item_steps, _STEPS_IN_AN_EPISODE) if is_packed(components) else item_steps
    size = math.ceil(settings.buffer_size / item_steps)
    least = min(max(settings.warmup_steps // item_steps, 1), size)
    limiters, fifo = reverb.rate_limiters, reverb.selectors.Fifo
    limiter, on_reports = limiters.MinSize(least), limiters.MinSize(1)
    if samples_per_insert is None and (is_packed(components) or not length):
        # These items hold any number of new steps, so no ratio to them gives the right rate. The
        # learner counts the reported steps, and holds the actors back by leaving reports unread.
        limiter, on_reports = limiters.MinSize(1), limiters.Queue(_UNREAD_REPORTS)
    elif samples_per_insert != 0:
        ratio = samples_per_insert or settings.updates_per_step * settings.batch_size * item_steps
        slack = float(_BATCHES_OF_SLACK * max(settings.batch_size, ratio))
        limiter = limiters.SampleToInsertRatio(ratio, least, slack)
    spec = components.parts.agent.collect_data_spec
    weights = [tf.TensorSpec(variable.shape, variable.dtype) for variable in _shared(components)]
    return [
        ReverbReplayBuffer.make_table(spec, EXPERIENCE, size, settings.priority_exponent, limiter),
        reverb.Table(_WEIGHTS, fifo(), fifo(), 1, limiters.MinSize(1), signature=weights),
        reverb.Table(_REPORTS, fifo(), fifo(), 100_000, on_reports, max_times_sampled=1),
    ]


def _shared(components: RunComponents) -> list[tf.Variable]:
    """The highest priority, the step count, and all that the collect policy reads."""
    priority = tf.Variable(1.0, trainable=False)
    return [priority, components.steps, *components.collect_policy.variables()]


class Weights:
    """What the learner hands to the actors."""

    def __init__(self, components: RunComponents, address: str) -> None:
        self._variables = _shared(components)
        self.highest_priority = self._variables[0]
        self._connection = Connection(address, _WEIGHTS)
        stored = self._connection.info().signature
        if [spec.shape for spec in stored] != [variable.shape for variable in self._variables]:
            raise ValueError(
                f"The server at {address} was started for other networks. Give every role the "
                "same agent, environment and settings."
            )

    @functools.cached_property
    def _container(self) -> ReverbVariableContainer:
        # Made late, since seeding TensorFlow deletes the client that it holds.
        return ReverbVariableContainer(self._connection.address)

    def exist(self) -> bool:
        return self._connection.info().current_size > 0

    def push(self) -> None:
        self._connection.call(lambda: self._container.push(self._variables))

    def pull(self) -> None:
        self._connection.call(lambda: self._container.update(self._variables))


class Reports:
    """A queue from the actors to the learner."""

    def __init__(self, address: str) -> None:
        self._connection = Connection(address, _REPORTS)
        self._writer = self._connection.client.trajectory_writer(1, validate_items=False)

    def set_the_pace(self) -> bool:
        """Whether actors wait for these to be read, and not for the experience to be sampled."""
        return self._connection.info().rate_limiter_info.max_diff <= _UNREAD_REPORTS

    def send(self, report: Report) -> None:
        self._writer.append([np.array(report, np.float64)])
        self._writer.create_item(_REPORTS, 1.0, [self._writer.history[0][-1]])
        self._connection.call(self._writer.flush)

    def take(self) -> Report:
        """The sum of the reports since the last call."""
        count, client = self._connection.info().current_size, self._connection.client
        total = np.zeros(len(Report._fields))
        if count:
            samples = client.sample(_REPORTS, count, emit_timesteps=False)
            total += self._connection.call(lambda: sum(sample.data[0] for sample in samples))
        return Report(*total.tolist())
