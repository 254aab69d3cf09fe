"""A run's evaluations: those that it reports, and those by which it chooses its best policy."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.environments import _registry
from tfa_ext.policies._scores import drawing
from tfa_ext.training import _randomness
from tfa_ext.training._components import RunComponents
from tfa_ext.training._evaluation.evaluator import MOST_ENVS, Evaluator
from tfa_ext.training._evaluation.scores import Evaluation, summarize
from tfa_ext.training._evaluation.values import values_of
from tfa_ext.training._lookback import profile
from tfa_ext.training._storage.export import Rank
from tfa_ext.training.presets import Preset


class Judge:
    def __init__(self, components: RunComponents) -> None:
        self._components, self._envs = components, list[Any]()
        task, changes = components.task, components.settings.eval_env_options
        self._leak = _leak(components)
        self._reported = self._evaluator({**({} if self._leak else task.held_out), **changes})
        self._values = values_of(components)
        self._choosing = None
        if task.hides_data and not self._leak:
            others = {name: value for name, value in changes.items() if name not in task.held_out}
            self._choosing = self._evaluator({**others, **task.validation})

    @property
    def may_be_endless(self) -> bool:
        """Whether nothing but a training episode's end could show that episodes end."""
        components, settings = self._components, self._components.settings
        differs = components.task.held_out or settings.eval_env_options
        is_left_to_us = settings.eval_max_steps == Preset.eval_max_steps
        return is_left_to_us and not (differs or components.adapter.batch.time_limit)

    def check(self) -> None:
        if self._leak:
            raise ValueError(
                f"{self._components.settings.env} would be evaluated on the data that it trains "
                f"on. {self._leak} If that is meant, give it the attribute task = "
                "environments.Task()."
            )

    def evaluate(self, episodes: int, seed: int, deterministic: bool) -> Evaluation:
        self.check()
        evaluator = self._reported if deterministic else self._drawing
        with _randomness.apart(seed):
            return evaluator.evaluate(episodes, seed)

    def report(self, seed: int, max_steps: int) -> Evaluation:
        """One of the run's own evaluations."""
        count = self._components.settings.eval_episodes
        with _randomness.apart(seed):
            episodes = list(self._reported.episodes(count, seed, max_steps))
        result = summarize(episodes, max_steps)
        if self._values is None:
            return result
        # As many as were played side by side, so that one trace serves and memory holds them.
        few = episodes[:MOST_ENVS]
        starts = (episode.first_observation for episode in few)
        predicted = self._values.at_start(tf.nest.map_structure(lambda *r: np.stack(r), *starts))
        gaps = predicted - np.array([episode.discounted for episode in few])
        return result._replace(value_gap=float(gaps.mean()))

    def measure_memory(
        self, episodes: int, seed: int, may_be_endless: bool, say: Callable[[str], None]
    ) -> profile.MemoryProfile:
        self.check()
        components, settings = self._components, self._components.settings
        options = {**components.task.held_out, **settings.eval_env_options}
        size = max(min(episodes, profile.EPISODES), 1)
        with contextlib.closing(components.load_env(size, options)) as env, _randomness.apart(seed):
            subject = components.policy, env, settings.previous_action_reward
            cut = None if may_be_endless else settings.eval_max_steps
            return profile.measure(*subject, episodes, seed, cut, say)

    def rank(self, seed: int, max_steps: int, reported: Evaluation | None = None) -> Rank:
        """What the best policy is chosen by. Held-out data must choose nothing."""
        result, episodes = reported, self._components.settings.eval_episodes
        if self._choosing or result is None:
            with _randomness.apart(seed):
                result = (self._choosing or self._reported).evaluate(episodes, seed, max_steps)
        return Rank(result.mean, result.cut_at, any(result.returns[i] <= 0 for i in result.cut))

    def close(self) -> None:
        for env in self._envs:
            env.close()

    @functools.cached_property
    def _drawing(self) -> Evaluator:
        policy, settings = drawing(self._components.policy), self._components.settings
        return Evaluator(self._envs[0], policy, settings.eval_max_steps)

    def _evaluator(self, options: Mapping[str, Any]) -> Evaluator:
        components, settings = self._components, self._components.settings
        self._envs.append(components.load_env(min(settings.eval_episodes, MOST_ENVS), options))
        return Evaluator(self._envs[-1], components.policy, settings.eval_max_steps, settings.gamma)


def _leak(components: RunComponents) -> str | None:
    """How to mend an environment whose held-out options cannot be applied."""
    if lost := _registry.untaken(components.config.env, components.task.held_out):
        return f"Let its constructor take {' and '.join(lost)}, and pass that on."
    built = components.adapter.batch.task
    if components.task is _registry.UNDESCRIBED and built and built.held_out:
        wanted = [
            name for name in built.held_out if name not in components.settings.eval_env_options
        ]
        if wanted:
            names = " and ".join(wanted)
            return f"Let it take {names}, and give it its environment's `task` attribute."
    return None
