"""One training run: learn, evaluate, predict, save and load."""

import contextlib
import functools
import gc
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gin
from tf_agents.agents import TFAgent
from tf_agents.policies import TFPolicy

from tfa_ext._tf._graph import Nest
from tfa_ext.training import _config, _monitor, _randomness
from tfa_ext.training._callbacks import Callback
from tfa_ext.training._evaluation.scores import Evaluation
from tfa_ext.training._lookback.profile import EPISODES, MemoryProfile
from tfa_ext.training._storage import files
from tfa_ext.training._storage.records import EvalRow
from tfa_ext.training._trainer import Trainer


@gin.configurable(module="tfa_ext.training")
class Run:
    """An agent, its environment and its buffer. This is what `tfa-train` drives.

    Use it as `with Run(...) as run:`, or call `close`, to release its environments and memory.

    Args:
      agent: A name that `tfa-train --agent` takes, a class or an instance from `presets`, or
        your own subclass of one, as itself or as `'module:Class'`.
      env: A name or a function, as for `environments.load`. With the setting `logs`, which also
        takes a data frame, a table or a dataset, leave both out.
      root_dir: Where to keep logs, checkpoints and exports. A run that is there is resumed, with
        its stored settings wherever none is given. With `None`, nothing is written until `save`.
      verbose: Whether to show progress on standard error.
      trust: Whether the folder may name code of its own, which is then imported and called.
      **settings: Any field of the preset. `tfa-train --agent=NAME --help` lists them.

    Attributes:
      settings: The preset, with the values in force.
      root_dir: The folder, as a `Path`, or `None`.

    Raises:
      ValueError: If a setting is unknown, out of range or too large for memory; if it conflicts
        with the run in `root_dir`; if that names code that you have not; or if every
        checkpoint there is damaged.
      NotImplementedError: If a newer release wrote `root_dir`.
    """

    _trainer: Trainer | None
    _is_introduced: bool

    def __init__(
        self,
        agent: Any = None,
        env: str | Callable[..., Any] | None = None,
        root_dir: str | os.PathLike[str] | None = None,
        *,
        verbose: bool = True,
        trust: bool = False,
        **settings: Any,
    ) -> None:
        folder = None if root_dir is None else Path(root_dir)
        stored = files.find_config(folder) if folder else None
        config = _config.choose(agent, env, settings, stored, trust=trust)
        self._open(Trainer(config, folder), folder, verbose)

    @classmethod
    def load(
        cls,
        root_dir: str | os.PathLike[str],
        env: str | Callable[..., Any] | None = None,
        *,
        verbose: bool = True,
        trust: bool = False,
        agent: Any = None,
        **settings: Any,
    ) -> "Run":
        """Opens a saved run. One without checkpoints opens with its exported policy.

        Args:
          root_dir: Its folder.
          env: The environment again, if it is your own code.
          verbose: Whether to show progress on standard error.
          trust: Whether to import and call any code that the folder names. Without it, name that
            code again.
          agent: The preset again, if it is your own.
          **settings: New values for the settings that may change, and any `encoder` or `cell` of
            your own.

        Returns:
          The run, at its newest intact checkpoint.

        Raises:
          FileNotFoundError: If the folder holds no run.
          ValueError: If a part is not trusted or cannot be imported, or a setting may not change.
        """
        files.read_config(Path(root_dir))
        return cls(agent, env, root_dir, verbose=verbose, trust=trust, **settings)

    @classmethod
    def _around(cls, trainer: Trainer, folder: Path) -> "Run":
        """For the commands, which have chosen the settings already."""
        run = object.__new__(cls)
        run._open(trainer, folder, verbose=True)
        return run

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    @property
    def steps(self) -> int:
        """The environment steps taken so far, summed over the batch. On logs, the updates."""
        return int(self._steps.numpy())

    @property
    def evaluations(self) -> tuple[EvalRow, ...]:
        """The evaluations that `learn` has made, oldest first: the rows of `eval.csv`."""
        return tuple(self._rows)

    @property
    def agent(self) -> TFAgent:
        """The `TFAgent`."""
        return self._live.components.parts.agent

    @property
    def buffer(self) -> Any:
        """The replay buffer, or `None` for a run that actors or logs feed."""
        return self._live.components.parts.buffer

    @property
    def policy(self) -> TFPolicy:
        """The greedy `TFPolicy` that is exported. It takes the bare environment's time steps."""
        return self._live.components.policy

    def learn(self, steps: int, callbacks: Callback | Iterable[Callback] = ()) -> "Run":
        """Trains, and saves if the run has a folder.

        Ctrl-C and SIGTERM save first, and then have their usual effect. A second Ctrl-C does not
        wait.

        Args:
          steps: The steps that the run should have taken in all, so a repeated call is harmless.
            With `pretrain_updates` it may be 0, to make only those. On logs, a step is an update.
          callbacks: `Callback`s, which are called in this order.

        Returns:
          The run itself.

        Raises:
          ValueError: If `steps` is not a whole number above 0, or a setting turns out too small.
          FloatingPointError: If the environment, the loss or the weights become NaN or infinite.
          RuntimeError: If another process trains in the folder, or this run has failed, is closed
            or is learning already.
          OSError: If it cannot write to the folder. Earlier checkpoints stay intact.
        """
        least = self._live.components.config.least_steps
        if not least <= steps <= 2**53 or steps % 1:
            raise ValueError(f"steps must be a whole number of at least {least}, not {steps}.")
        callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise ValueError(f"callbacks must be instances of training.Callback: {callback!r}.")
        self._check_not_learning("learn")
        trainer = self._live
        own: list[Callback] = [_monitor.TensorBoard(self.root_dir)] if self.root_dir else []
        if self._verbose:
            unknown = None if self._is_introduced else trainer.components
            own.append(_monitor.Terminal(int(steps), trainer.loop, unknown))
            self._is_introduced = True
        trainer.learn(int(steps), _Callbacks(self, [*own, *callbacks]))
        return self

    def stop(self) -> None:
        """Has `learn` save and return after its present chunk. It is for callbacks and threads."""
        self._live.stopping = True

    def evaluate(
        self, episodes: int = 10, seed: int | None = None, deterministic: bool = True
    ) -> Evaluation:
        """Plays the policy, on the task's held-out period if it has one.

        The result marks the episodes that `eval_max_steps` cuts.

        Args:
          episodes: How many to play.
          seed: Episode `i` gets `seed + i`. By default, seeds that `learn` never evaluates on.
          deterministic: Whether to take the most likely action. Otherwise actions are drawn, as
            in `predict`, since some policies are right only then.

        Returns:
          Their returns, the mean's interval, and the task's own metrics.

        Raises:
          ValueError: If `episodes` is below 1, or the run learned from logs.
        """
        seed = self._live.components.seed(_randomness.TEST, 0) if seed is None else seed
        return self._live.judge.evaluate(episodes, seed, deterministic)

    def measure_memory(self, episodes: int = EPISODES, seed: int | None = None) -> MemoryProfile:
        """Finds how far back the greedy policy looks, as `tfa-eval --memory` does.

        Args:
          episodes: How many to play with each number of remembered steps.
          seed: As for `evaluate`.

        Returns:
          The steps that it needs, the returns with fewer, and what moved its decisions.

        Raises:
          ValueError: If `episodes` is below 4.
          ImportError: If the `reports` extra is not installed.
        """
        seed = self._live.components.seed(_randomness.TEST, 0) if seed is None else seed
        say = functools.partial(print, file=sys.stderr) if self._verbose else lambda _: None
        return self._live.measure_memory(episodes, seed, say)

    def predict(
        self,
        observation: Nest,
        state: Any = None,
        reward: Any = None,
        episode_start: Any = None,
        *,
        previous_action: Nest = None,
        deterministic: bool = True,
        with_scores: bool = False,
    ) -> tuple[Any, ...]:
        """The action for one observation or a batch.

        Args:
          observation: As the environment gives it, or `[B, ...]` of them. A mask from `info` is
            its field `action_mask`, beside a dict's fields or beside `observation`.
          state: What the last call returned, or `None` at an episode's start.
          reward: The reward that came with the observation, a number or `[B]`. Agents with
            `previous_action_reward` need it, except at an episode's start.
          episode_start: A flag, or `[B]` of them, for the rows whose episode starts here. Their
            state is forgotten.
          previous_action: The action that was really applied after the last call, or `[B, ...]` of
            them, in the environment's form. By default, the one that the last call returned.
          deterministic: If false, the action is drawn from the distribution that the actor has
            learned. Agents without one, such as Q-learning's, act as they do otherwise.
          with_scores: Also returns, third, a dict of what the action was chosen by: `values` for
            Q-learning, `probabilities` for an actor's integers, `low` and `high` for its floats.

        Returns:
          The action, or `[B, ...]` of them, as NumPy; and the state to pass next time.

        Raises:
          ValueError: If the observation does not have the environment's fields and shapes, or
            holds NaN or an unknown category; if the state is of another batch; or if a reward that
            the agent reads is left out.
        """
        return self._live.predictor.predict(
            observation, state, reward, episode_start, previous_action, deterministic, with_scores
        )

    def save(self, root_dir: str | os.PathLike[str] | None = None) -> None:
        """Writes a checkpoint and the exports.

        Args:
          root_dir: By default, the run's own folder.

        Raises:
          ValueError: If there is no folder, or it holds another run or a later checkpoint.
          RuntimeError: If another process trains there, or this run has failed or is closed.
          OSError: If it cannot be written to.
        """
        folder = self.root_dir if root_dir is None else Path(root_dir)
        if folder is None:
            raise ValueError("This run has no root_dir, so pass save() a folder.")
        self._live.save(folder)

    def close(self) -> None:
        """Closes the environments, and frees the buffer and the networks. It writes nothing.

        `steps`, `evaluations` and `settings` stay readable. A second call does nothing.

        Raises:
          RuntimeError: If the run is learning.
        """
        if self._trainer is not None:
            self._check_not_learning("close")
            try:
                self._trainer.close()
            finally:
                self._trainer = None
            # Graphs hold their variables in cycles.
            gc.collect()

    @property
    def _live(self) -> Trainer:
        if self._trainer is None:
            raise RuntimeError("This run is closed. Run.load opens its folder again.")
        return self._trainer

    def _open(self, trainer: Trainer, folder: Path | None, verbose: bool) -> None:
        self._trainer = trainer
        self.root_dir, self.settings, self._verbose = folder, trainer.components.settings, verbose
        self._steps, self._rows = trainer.loop.steps, trainer.store.rows
        self._is_introduced = False

    def _check_not_learning(self, method: str) -> None:
        if self._live.is_learning:
            raise RuntimeError(f"{method}() cannot be called while the run learns. Call stop().")


class _Callbacks:
    """The `Listener` that hands the run to its callbacks. Each that has started is also ended."""

    def __init__(self, run: Run, callbacks: list[Callback]) -> None:
        self._run, self._callbacks, self._started = run, callbacks, contextlib.ExitStack()

    def on_start(self) -> None:
        for callback in self._callbacks:
            self._started.callback(callback.on_end, self._run)
            callback.on_start(self._run)

    def on_progress(self, metrics: dict[str, float]) -> None:
        for callback in self._callbacks:
            callback.on_progress(self._run, dict(metrics))

    def on_evaluation(self, evaluation: Evaluation) -> None:
        for callback in self._callbacks:
            callback.on_evaluation(self._run, evaluation)

    def on_end(self) -> None:
        self._started.close()
