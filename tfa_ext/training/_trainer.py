"""Trains a run in chunks, with evaluations, checkpoints and callbacks between them."""

import contextlib
import dataclasses
import math
import re
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.environments import TFEnvironment

from tfa_ext._system import _signals
from tfa_ext.training import _randomness
from tfa_ext.training._components import RunComponents
from tfa_ext.training._config import RunConfig
from tfa_ext.training._demonstrations.pretraining import Pretraining
from tfa_ext.training._evaluation.judge import Judge
from tfa_ext.training._evaluation.log_judge import LogJudge
from tfa_ext.training._evaluation.predictor import Predictor
from tfa_ext.training._evaluation.scores import Evaluation
from tfa_ext.training._logs.loop import LogLoop
from tfa_ext.training._lookback import profile
from tfa_ext.training._loop.base import Loop
from tfa_ext.training._loop.fused import FusedLoop
from tfa_ext.training._loop.progress import Progress
from tfa_ext.training._reading import trial
from tfa_ext.training._rounds import ENDLESS_STEPS
from tfa_ext.training._storage import records
from tfa_ext.training._store import RunStore
from tfa_ext.training.presets import Offline, Preset, _limits
from tfa_ext.training.presets._base import Compiled
from tfa_ext.training.presets._off_policy import OffPolicy

_CHUNK_SECONDS = 1.0
_FIRST_CHUNK = 50


class Listener(Protocol):
    """Hears of the turning points of one call of `learn`."""

    def on_start(self) -> None: ...

    def on_progress(self, metrics: dict[str, float]) -> None: ...

    def on_evaluation(self, evaluation: Evaluation) -> None: ...

    def on_end(self) -> None: ...


class Trainer:
    """All that an open `Run` holds."""

    def __init__(self, config: RunConfig, folder: Path | None) -> None:
        with config.unconfirmed.guard():
            components = self.components = RunComponents(config)
            self._config, self._settings = components.config, components.settings
            self.loop: Loop
            self.judge: Judge | LogJudge
            if isinstance(self._settings, Offline):
                self.judge = LogJudge(components, lambda: components.own_logs)
                self.loop = LogLoop(components, self._settings)
            else:
                self.loop, self.judge = self._build_loop(), Judge(components)
        self._folder = folder
        self.predictor = Predictor(
            components.policy,
            self._settings.previous_action_reward,
            components.adapter.batch.validator.categories,
            compiles=isinstance(self._settings, Compiled) and bool(self._settings.xla),
        )
        self.store = RunStore(components, self.loop)
        self.store.start(folder)
        self.is_learning = False
        # The steps that the latest call of `learn` aimed for, and whether it was told to stop.
        self._goal = config.stored.steps if config.stored else 0
        self.stopping = bool(config.stored and config.stored.stopped_early)
        self._is_sound = True
        self._seeded = False
        self._release_graphs = weakref.finalize(self, _forget_bijected_tensors)

    def learn(self, steps: int, listener: Listener) -> None:
        self._check_may_train()
        self.judge.check()
        if self._pretraining_left() and not self.components.demonstrations:
            raise ValueError("pretrain_updates needs demonstrations: give a dataset's folder.")
        store, folder = self.store, self._folder
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.components.xla_rule())
            signals = stack.enter_context(_signals.deferred())
            if folder:
                stack.enter_context(store.holding(folder))
                if store.is_behind(folder):
                    store.restore(folder)
            goal = self._goal = max(steps, store.evaluated_until)
            self.is_learning, self.stopping = True, False
            stack.callback(setattr, self, "is_learning", False)
            if folder:
                store.describe(folder, goal)
                if isinstance(self.judge, LogJudge):
                    records.write_baseline(folder, self.judge.baseline())
            stack.callback(listener.on_end)
            try:
                listener.on_start()
                self._train_until(goal, listener, signals)
            except BaseException as error:
                # A second Ctrl-C does not want to wait.
                if folder and self._is_sound and not (signals and type(error) is KeyboardInterrupt):
                    store.finish(folder, goal)
                raise
            if folder:
                store.finish(folder, goal, self.stopping)

    def save(self, folder: Path) -> None:
        self._check_may_train()
        store = self.store
        with store.holding(folder), self.components.xla_rule():
            if store.is_behind(folder):
                raise ValueError(f"{folder} holds a later checkpoint. Save to another folder.")
            store.save(folder, max(self._goal, store.evaluated_until), self.stopping)

    def measure_memory(
        self, episodes: int, seed: int, say: Callable[[str], None]
    ) -> profile.MemoryProfile:
        is_left_to_us = self._settings.eval_max_steps == Preset.eval_max_steps
        rows = self.store.rows
        outlasts = bool(rows[-1].cut_at) if rows else self._looks_endless()
        return self.judge.measure_memory(episodes, seed, is_left_to_us and outlasts, say)

    def close(self) -> None:
        self._release_graphs()
        self.components.randomness.close()
        self.components.adapter.batch.close()
        self.judge.close()

    def _build_loop(self) -> Loop:
        components, parts, settings = self.components, self.components.parts, self._settings
        if self._config.has_server:
            return Loop(components.steps)
        options = dataclasses.replace(
            parts.loop_options, prepare=None if parts.cache else components.prepare
        )
        buffer: Any = parts.cache or parts.buffer
        if components.demonstrations and isinstance(settings, OffPolicy):
            buffer = components.demonstrations.mixed_with(buffer, settings.demonstration_share)
        if parts.longest_sample:
            # The buffer chooses it.
            options = dataclasses.replace(options, num_steps=None)
        return FusedLoop(
            components.adapter.env,
            parts.agent,
            buffer,
            collect_policy=components.collect_policy,
            steps=components.steps,
            seed=components.seed(_randomness.TRAINING),
            **vars(options),
        )

    def _check_may_train(self) -> None:
        if self._config.has_server:
            raise ValueError(
                "Actors feed this run, so here it can only predict and evaluate. Resume it with "
                "tfa-train and --role."
            )
        self._check_sound()

    def _check_sound(self) -> None:
        if not self._is_sound:
            raise RuntimeError(
                "This run stopped on an error, so its weights cannot be trusted. Use Run.load to "
                "go back to the last checkpoint."
            )

    def _train_until(self, goal: int, listener: Listener, signals: list[int]) -> None:
        store, interval, chunk = self.store, self._settings.eval_interval, _FIRST_CHUNK
        if not self._seeded:
            self._try_task()
            self.components.seed_collection()
            self._seeded = True
        store.next_checkpoint = time.monotonic() + self._settings.checkpoint_seconds
        self._pretrain(listener, signals)
        # Weights that come from elsewhere may be the best that the run will have.
        has_learned = self._config.pretrain_updates or (
            self._settings.init_from and not store.steps
        )
        if has_learned and not (store.rows or signals or self.stopping):
            self._evaluate_at(0, listener)
        while not (signals or self.stopping) and store.evaluated_until < goal:
            milestone = min((store.evaluated_until // interval + 1) * interval, goal)
            if store.steps < milestone:
                metrics = self._train(min(chunk, milestone - store.steps))
                # Results do not depend on where chunks end, so their size may follow the clock.
                chunk = int(np.clip(metrics["steps_per_second"] * _CHUNK_SECONDS, 1, 2 * chunk))
                listener.on_progress(metrics)
            else:
                self._evaluate_at(milestone, listener)
            self._save_if_due()

    def _try_task(self) -> None:
        is_ours = isinstance(self._config.env, str) and self._config.env.startswith("tf/")
        if isinstance(self.components.adapter.batch, TFEnvironment) and not is_ours:
            trial.step_at_random(self.components.adapter)

    def _pretrain(self, listener: Listener, signals: list[int]) -> None:
        """Makes the updates that come before the first step."""
        if self.components.demonstrations:
            pretraining = Pretraining(self.components)
            while not (signals or self.stopping) and (left := self._pretraining_left()):
                metrics = self._timed(pretraining.run, left)
                listener.on_progress({**metrics, "pretrain_updates": self._updates()})
                self._save_if_due()
            self.components.demonstrations.refresh_states_if_due()

    def _pretraining_left(self) -> int:
        wanted = self._config.pretrain_updates
        return max(wanted - self._updates(), 0) if wanted else 0

    def _updates(self) -> int:
        return int(self.components.parts.agent.train_step_counter)

    def _save_if_due(self) -> None:
        if self._folder and time.monotonic() >= self.store.next_checkpoint:
            self.store.save_checkpoint(self._folder)

    def _train(self, steps: int) -> dict[str, float]:
        return self._timed(self.loop.run, steps)

    def _timed(self, work: Callable[[int], Progress], amount: int) -> dict[str, float]:
        started, before = time.monotonic(), self.store.steps
        # An error in there may leave half an update.
        self._is_sound = False
        with self.components.randomness.in_use(), self._in_settings_words():
            progress = work(amount)
        self._is_sound = True
        seconds = time.monotonic() - started
        self.store.seconds += seconds
        self.store.has_seen_an_end |= bool(progress.episodes)
        means = {
            "return": progress.mean_return,
            "episode_length": progress.mean_length,
            "reward": progress.mean_reward,
            "loss": progress.mean_loss,
            "steps_per_second": (self.store.steps - before) / seconds,
        }
        measured = {name: value for name, value in means.items() if not math.isnan(value)}
        return {**self.components.metrics(), **measured}

    def _looks_endless(self) -> bool:
        # An evaluation before the first step has no training episodes to go by.
        is_unknown = not (self.store.has_seen_an_end or self._config.pretrain_updates)
        return is_unknown and self.judge.may_be_endless

    def _evaluate_at(self, step: int, listener: Listener) -> None:
        store, settings = self.store, self._settings
        if (seed := settings.eval_seed) is None:
            seed = self.components.seed(_randomness.EVALUATION, step)
        max_steps = ENDLESS_STEPS if self._looks_endless() else settings.eval_max_steps
        result = self.judge.report(seed, max_steps)
        store.rank_best(max_steps, lambda: self.judge.rank(seed, max_steps))
        row = records.EvalRow(step, result.mean, result.std, round(store.seconds, 2), result.cut_at)
        store.add_evaluation(row, self.judge.rank(seed, max_steps, result))
        if self._folder:
            records.write_evaluations(self._folder, store.rows)
        if self.components.demonstrations:
            self.components.demonstrations.refresh_states_if_due()
        listener.on_evaluation(result)

    @contextlib.contextmanager
    def _in_settings_words(self) -> Iterator[None]:
        """A buffer's refusal from inside the graph names the buffer's own arguments."""
        try:
            yield
        except tf.errors.InvalidArgumentError as error:
            refusal = re.search(r"assertion failed: \[(.*)\]", error.message)
            text = refusal[1].replace("] [", " ") if refusal else ""
            if (reworded := _limits.glossed(self._settings, text)) == text:
                raise
            raise ValueError(reworded) from None


def _forget_bijected_tensors() -> None:
    """All bijectors share one cache, whose entries keep SAC's graph, and so its buffer, alive."""
    tfp.bijectors.Bijector._cache.storage.clear()
