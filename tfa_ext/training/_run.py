"""One training run: learn, evaluate, predict, save and load."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep

from tfa_ext import _batching, _graph, _padding, _run_files
from tfa_ext._graph import Nest
from tfa_ext._run_files import EvalRow
from tfa_ext.training import (
    _assembly,
    _checkpoints,
    _export,
    _folder,
    _settings,
    _signals,
)
from tfa_ext.training._assembly import Assembly
from tfa_ext.training._evaluation import MOST_ENVS, Evaluation, Evaluator
from tfa_ext.training._loop import Counters, FusedLoop
from tfa_ext.training._monitor import Monitor

_CHUNK_SECONDS = 1.0
# Checkpoints are spaced so that they take at most this share of the time.
_CHECKPOINT_SHARE = 0.02


class Run:
    """An agent, its environment and its buffer. This is what `tfa-train` drives.

    Args:
      agent: A name that `tfa-train --agent` takes.
      env: A name or a function, as for `environments.load`.
      root_dir: Where to keep logs, checkpoints and exports. A run that is there is resumed.
        With `None`, nothing is written until `save`.
      verbose: Whether to show progress on standard error.
      **settings: Any of the agent's settings, which `tfa-train --agent=NAME --help` lists.
    """

    def __init__(
        self,
        agent: str,
        env: str | Callable[..., Any],
        root_dir: str | os.PathLike[str] | None = None,
        *,
        verbose: bool = True,
        **settings: Any,
    ) -> None:
        name = env if isinstance(env, str) else _name_of(env)
        self.settings = _settings.build(agent, {**settings, "env": name})
        self.root_dir = None if root_dir is None else Path(root_dir)
        self._agent_name = agent
        self._env = env
        self._verbose = verbose
        self._rows: list[EvalRow] = []
        self._seconds = 0.0
        self._saved_step: int | None = None
        self._next_checkpoint = 0.0
        self._failed = False
        if self.root_dir:
            _folder.check_same_run(self.root_dir, agent, self.settings)
        self._build()
        if self.root_dir:
            self._restore(self.root_dir)

    @classmethod
    def load(
        cls,
        root_dir: str | os.PathLike[str],
        env: Callable[..., Any] | None = None,
        *,
        verbose: bool = True,
    ) -> "Run":
        """Opens a saved run. Pass `env` if it was a function that cannot be imported by name."""
        agent, settings = _folder.stored_settings(Path(root_dir))
        values = dataclasses.asdict(settings)
        name = values.pop("env")
        return cls(agent, env or name, root_dir, verbose=verbose, **values)

    @property
    def steps(self) -> int:
        """The environment steps taken so far, summed over the batch."""
        return int(self._loop.steps.numpy())

    def learn(self, steps: int) -> "Run":
        """Trains until the run has taken `steps` steps in all, so a repeated call is harmless.

        Ctrl-C and SIGTERM save first, and then have their usual effect.
        """
        if steps < 1 or steps % 1:
            raise ValueError(f"steps must be a whole number of at least 1, not {steps}.")
        self._check_usable()
        with contextlib.ExitStack() as stack:
            signals = stack.enter_context(_signals.deferred())
            folder = self.root_dir
            if folder:
                stack.callback(_folder.lock(folder).release)
                self._check_same_run(folder)
                if _checkpoints.newest_step(folder) > self.steps:
                    self._restore(folder)
            stop = max(int(steps), self._rows[-1].step if self._rows else 0)
            if folder:
                self._describe(folder, stop, finished=False)
            monitor = Monitor(folder, self.steps, stop, self._verbose)
            stack.callback(monitor.close)
            self._train_until(stop, monitor, signals)
            if folder:
                self._write(folder, stop)
        return self

    def evaluate(self, episodes: int = 10, seed: int | None = None) -> Evaluation:
        """Plays the greedy policy, by default on episodes that `learn` never evaluates on."""
        return self._evaluator.evaluate(
            episodes, self._seed(_assembly.TEST) if seed is None else seed
        )

    def predict(self, observation: Nest, state: Any = None, reward: Any = 0.0) -> tuple[Nest, Any]:
        """The greedy action for one observation or a batch, and the state to pass next time.

        Args:
          observation: As the environment gives it.
          state: What the last call returned, or `None` at an episode's start.
          reward: The reward that came with the observation. Agents with
            `previous_action_reward` read it.
        """
        spec = _graph.plain(self.policy.time_step_spec.observation)
        specs = tf.nest.flatten(spec)
        leaves = [
            np.asarray(leaf, leaf_spec.dtype.as_numpy_dtype)
            for leaf, leaf_spec in zip(_batching.leaves_for(observation, spec, exact=False), specs)
        ]
        batched = leaves[0].ndim > specs[0].shape.rank
        observation = _batching.to_batch_time(tf.nest.pack_sequence_as(spec, leaves), spec, axis=1)
        size = len(leaves[0]) if batched else 1
        time_step = TimeStep(
            np.full(size, _padding.FIRST if state is None else _padding.MID, np.int32),
            np.full(size, reward, np.float32),
            np.ones(size, np.float32),
            tf.nest.map_structure(lambda leaf: tf.squeeze(leaf, 1), observation),
        )
        step = self._act(time_step, self.policy.get_initial_state(size) if state is None else state)
        action = tf.nest.map_structure(
            lambda a: a.numpy() if batched else a.numpy()[0], step.action
        )
        return action, step.state

    def save(self, root_dir: str | os.PathLike[str] | None = None) -> None:
        """Writes a checkpoint and the exports, by default into the run's own folder."""
        folder = self.root_dir if root_dir is None else Path(root_dir)
        if folder is None:
            raise ValueError("This run has no root_dir, so pass save() a folder.")
        self._check_usable()
        with contextlib.ExitStack() as stack:
            stack.callback(_folder.lock(folder).release)
            self._check_same_run(folder)
            if _checkpoints.newest_step(folder) > self.steps:
                raise ValueError(f"{folder} holds a later checkpoint. Save to another folder.")
            stop = self._rows[-1].step if self._rows else 0
            self._describe(folder, stop, finished=False)
            self._saved_step = None
            self._write(folder, stop)

    def _has_actors(self) -> bool:
        return bool(self.root_dir and _folder.has_actors(self.root_dir))

    def _build(self) -> None:
        settings, self._actors = self.settings, self._has_actors()
        parts = self._parts = Assembly(self._env, settings, local_buffer=not self._actors)
        self.agent, self.buffer, self.policy = parts.preset.agent, parts.preset.buffer, parts.policy
        self._loop = self._build_loop(parts)
        self._act = tf.function(self.policy.action, autograph=False, reduce_retracing=True)
        size = min(settings.eval_episodes, MOST_ENVS)
        eval_env = _assembly.load_env(self._env, settings, size, evaluation=True)
        self._evaluator = Evaluator(eval_env, self.policy, settings.eval_max_steps)
        self._best = _export.BestWeights(self.policy)
        optional = {"buffer": self.buffer, "cache": parts.preset.cache}
        self._checkpoint = tf.train.Checkpoint(
            agent=self.agent,
            loop=self._loop,
            normalizer=parts.normalizer,
            best=self._best,
            **{name: part for name, part in optional.items() if part is not None},
        )
        self._seeded = False

    def _build_loop(self, parts: Assembly) -> Counters:
        if self._actors:
            return Counters(parts.steps, lambda _: None)
        return FusedLoop(
            parts.env,
            self.agent,
            parts.preset.cache or self.buffer,
            collect_policy=parts.collect_policy,
            observe=parts.normalizer.update,
            steps=parts.steps,
            **parts.preset.loop_options,
        )

    def _seed(self, purpose: int, step: int = 0) -> int:
        return _assembly.seed_for(self.settings, purpose, step)

    def _check_same_run(self, folder: Path) -> None:
        _folder.check_same_run(folder, self._agent_name, self.settings)
        _folder.check_same_replay(folder, self._actors)

    def _restore(self, folder: Path) -> None:
        state = _checkpoints.restore(folder, self._checkpoint)
        if state is not None:
            self._rows = [EvalRow(*row) for row in state["evaluations"]]
            self._seconds, self._saved_step = state["seconds"], self.steps

    def _check_usable(self) -> None:
        if self._actors and type(self) is Run:
            raise ValueError(
                "Actors feed this run, so here it can only predict and evaluate. Resume it with "
                "tfa-train and --actors or --role."
            )
        if self._failed:
            raise RuntimeError(
                "This run stopped on an error, so its weights cannot be trusted. Use Run.load to "
                "go back to the last checkpoint."
            )

    def _train_until(self, stop: int, monitor: Monitor, signals: list[int]) -> None:
        if not self._seeded:
            self._parts.seed_collection()
            self._seeded = True
        interval, chunk = self.settings.eval_interval, 50
        self._next_checkpoint = time.monotonic() + self.settings.checkpoint_seconds
        while not signals and (done := self._rows[-1].step if self._rows else 0) < stop:
            milestone = min((done // interval + 1) * interval, stop)
            started, before = time.monotonic(), self.steps
            if before < milestone:
                self._failed = True
                progress = self._loop.run(min(chunk, milestone - before))
                self._failed = False
                seconds = time.monotonic() - started
                # Results do not depend on where chunks end, so their size may follow the clock.
                chunk = int(np.clip((self.steps - before) * _CHUNK_SECONDS / seconds, 1, 2 * chunk))
                self._seconds += seconds
                monitor.trained(self.steps, progress, seconds, self._scalars())
            else:
                monitor.evaluated(*self._evaluate_at(milestone))
            if self.root_dir and time.monotonic() >= self._next_checkpoint:
                self._save_checkpoint(self.root_dir)

    def _scalars(self) -> dict[str, float]:
        scalars: dict[str, float] = getattr(self._parts.bare_env, "take_metrics", dict)()
        if self._parts.preset.epsilon is not None:
            scalars["epsilon"] = float(np.mean(self._parts.preset.epsilon()))
        return scalars

    def _evaluate_at(self, step: int) -> tuple[EvalRow, float | None]:
        result = self._evaluator.evaluate(
            self.settings.eval_episodes, self._seed(_assembly.EVALUATION, step)
        )
        if all(result.mean >= row.return_mean for row in self._rows):
            self._best.remember()
        self._rows.append(EvalRow(step, result.mean, result.std, round(self._seconds, 2)))
        self._saved_step = None
        if self.root_dir:
            _run_files.write_evaluations(self.root_dir, self._rows)
        return self._rows[-1], result.success_rate

    def _describe(self, folder: Path, stop: int, finished: bool) -> None:
        state = {"steps": stop, "finished": finished, "actors": self._actors}
        _folder.write_config(folder, self._agent_name, self.settings, _run_files.CONFIG, **state)
        # Rows from after the checkpoint go, and are measured again.
        _run_files.write_evaluations(folder, self._rows)

    def _save_checkpoint(self, folder: Path) -> None:
        started = time.monotonic()
        if not all(np.isfinite(variable.numpy()).all() for variable in self.policy.variables()):
            self._failed = True
            raise FloatingPointError(
                f"The weights became NaN or infinite by step {self.steps}. Lower the learning rate."
            )
        self._loop.build()
        state = {"evaluations": self._rows, "seconds": self._seconds}
        _checkpoints.save(folder, self._checkpoint, self.steps, state)
        self._saved_step = self.steps if folder == self.root_dir else None
        pause = max(
            self.settings.checkpoint_seconds, (time.monotonic() - started) / _CHECKPOINT_SHARE
        )
        self._next_checkpoint = time.monotonic() + (
            pause if self.settings.checkpoint_seconds else 0
        )

    def _write(self, folder: Path, stop: int) -> None:
        if self._saved_step != self.steps:
            self._save_checkpoint(folder)
        _export.export(folder, self.policy, self._best if self._rows else None)
        self._describe(folder, stop, finished=bool(self._rows) and self._rows[-1].step >= stop)


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"
