"""A run's evaluations: those that it reports, and those by which it chooses its best policy."""

import contextlib
from collections.abc import Mapping
from typing import Any

from tfa_ext.environments import _registry
from tfa_ext.training import _randomness
from tfa_ext.training._components import RunComponents
from tfa_ext.training._evaluation.evaluator import MOST_ENVS, Evaluation, Evaluator
from tfa_ext.training._lookback import profile
from tfa_ext.training.presets import Preset

_ENDLESS_STEPS = 1000


class Judge:
    def __init__(self, components: RunComponents) -> None:
        self._components, self._envs = components, list[Any]()
        task, changes = components.task, components.settings.eval_env_options
        self._leak = _leak(components)
        self._reported = self._evaluator({**({} if self._leak else task.held_out), **changes})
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

    def evaluate(self, episodes: int, seed: int, is_endless: bool = False) -> Evaluation:
        self.check()
        with _randomness.apart(seed):
            return self._reported.evaluate(episodes, seed, _ENDLESS_STEPS * is_endless)

    def measure_memory(self, episodes: int, seed: int) -> profile.MemoryProfile:
        self.check()
        components, settings = self._components, self._components.settings
        options = {**components.task.held_out, **settings.eval_env_options}
        size = max(min(episodes, profile.EPISODES), 1)
        with contextlib.closing(components.load_env(size, options)) as env, _randomness.apart(seed):
            sees_actions, cut = settings.previous_action_reward, settings.eval_max_steps
            return profile.measure(components.policy, env, sees_actions, episodes, seed, cut)

    def score(self, reported: Evaluation, seed: int) -> float:
        """The return by which the best policy is chosen. Held-out data must choose nothing."""
        if self._choosing is None:
            return reported.mean
        with _randomness.apart(seed):
            return self._choosing.evaluate(len(reported.returns), seed).mean

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _evaluator(self, options: Mapping[str, Any]) -> Evaluator:
        components, settings = self._components, self._components.settings
        self._envs.append(components.load_env(min(settings.eval_episodes, MOST_ENVS), options))
        return Evaluator(self._envs[-1], components.policy, settings.eval_max_steps)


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
