"""Checks a dataset against a run's task, and gives its episodes the form that the agent sees."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext import datasets
from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._wrappers import action_masks, history
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.shapes import _batching
from tfa_ext.training._reading.adapter import TaskAdapter
from tfa_ext.training.presets import Preset
from tfa_ext.training.presets._off_policy import OffPolicy

# Of the bound's size: what a recorder's rounding may add to a float action.
_TOLERANCE = 1e-5


def opened(settings: Preset, adapter: TaskAdapter, has_actors: bool) -> "Fitted | None":
    """The run's demonstrations, if it has any."""
    if not (isinstance(settings, OffPolicy) and settings.demonstrations):
        return None
    if has_actors:
        raise ValueError("A run on a server cannot take demonstrations. Leave out --role.")
    try:
        return Fitted(settings, adapter)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} Pass demonstrations='' to go on without.") from None


class Fitted:
    """The episodes of the `demonstrations`, as `adapter.env` would have given them."""

    def __init__(self, settings: OffPolicy, adapter: TaskAdapter) -> None:
        self._dataset, self.cloning = datasets.read(settings.demonstrations), settings.cloning
        self._adapter = adapter

    def __iter__(self) -> Iterator[Trajectory]:
        episodes = with_masks(self._dataset, self._adapter.mask_in_info)
        try:
            yield from Fitter(self._adapter).each(episodes, f"The dataset {self._dataset.path}")
        except ValueError as error:
            if self._adapter.settings.env != Preset.env:
                raise
            raise ValueError(
                f"{error} The task is {Preset.env}, the default. Name yours with --env, or learn "
                "without one by giving the dataset as --logs."
            ) from None


class Fitter:
    """Gives episodes of the bare task the form that `adapter.env` would have given them."""

    def __init__(self, adapter: TaskAdapter) -> None:
        self._adapter, self._with_history = adapter, adapter.settings.previous_action_reward
        time_step = adapter.time_step_spec.observation
        observation = time_step["observation"] if self._with_history else time_step
        self._spec = RowSpec({"observation": observation, "action": adapter.code.outer_spec})

    def each(self, episodes: Iterable[Trajectory], name: str) -> Iterator[Trajectory]:
        for number, episode in enumerate(episodes):
            try:
                fitted = self._fit(episode)
            except ValueError as error:
                raise ValueError(
                    f"{name} does not fit this task. In episode {number}, {error}"
                ) from None
            yield fitted

    def _fit(self, episode: Trajectory) -> Trajectory:
        given, spec = {"observation": episode.observation, "action": episode.action}, self._spec
        if (names := _graph.field_names(given)) != spec.names:
            raise ValueError(f"the fields are {names}, but the task has {spec.names}.")
        leaves = _batching.leaves_for(given, spec.structure, exact=True)
        # A table's column does not say whether it is a scalar or a vector of one.
        leaves = [
            leaf.reshape(-1, *field.shape) if leaf[0].size == math.prod(field.shape) == 1 else leaf
            for leaf, field in zip(leaves, spec.specs)
        ]
        for name, leaf, field in zip(spec.names, leaves, spec.specs):
            _check(name, leaf, field)
        if not np.isfinite(episode.reward).all():
            raise ValueError("a reward is NaN or infinite.")
        fields = spec.pack(spec.arrays(spec.pack(leaves), lossless_casts=True))
        observation, action = fields["observation"], self._adapter.code.encode(fields["action"])
        if self._with_history:
            before = tf.nest.map_structure(
                lambda rows: np.roll(rows, 1, 0), (action, episode.reward)
            )
            steps = TimeStep(episode.step_type, before[1], episode.discount, observation)
            blank = history.no_action(self._adapter.code.spec)
            observation = history.extended(steps, before[0], blank).observation
        if self._adapter.splitter:
            self._check_legal(observation, action)
        return episode._replace(observation=observation, action=action)

    def _check_legal(self, observation: Nest, action: np.ndarray) -> None:
        assert self._adapter.splitter
        spec = tf.nest.flatten(self._adapter.code.spec)[0]
        mask = self._adapter.splitter(tf.nest.map_structure(tf.constant, observation))[1]
        sizes = _actions.sizes(spec)
        flags = np.asarray(mask).reshape(len(action), -1)
        places = action.reshape(len(action), -1) - spec.minimum + np.cumsum([0, *sizes[:-1]])
        legal = np.take_along_axis(flags, places, axis=1).all(axis=1)[:-1]
        if not legal.all():
            raise ValueError(f"step {legal.argmin()} takes an action that its mask forbids.")


def with_masks(dataset: datasets.Dataset, key: str | None) -> Iterator[Trajectory]:
    """Its episodes, with any masks under that key of their `infos` in their observations."""
    for episode, stored in dataset._with_info(key):
        if stored is not None:
            masks = action_masks.from_infos(stored, len(episode.reward))
            episode = episode._replace(
                observation=action_masks.with_mask(episode.observation, masks)
            )
        yield episode


def _check(name: str, values: np.ndarray, spec: tf.TensorSpec) -> None:
    if values.shape[1:] != tuple(spec.shape):
        raise ValueError(
            f"`{name}` has the shape {values.shape[1:]}, but the task's has {tuple(spec.shape)}."
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"`{name}` holds NaN or infinity.")
    # Environments often overstep the bounds of float observations, and nothing relies on those.
    if hasattr(spec, "minimum") and (spec.dtype.is_integer or name.startswith("action")):
        low, high = np.asarray(spec.minimum, float), np.asarray(spec.maximum, float)
        slack = _TOLERANCE * np.maximum(abs(low), abs(high)) * spec.dtype.is_floating
        if ((values < low - slack) | (values > high + slack)).any():
            raise ValueError(
                f"`{name}` runs from {values.min()} to {values.max()}, but the task's from "
                f"{spec.minimum} to {spec.maximum}."
            )
