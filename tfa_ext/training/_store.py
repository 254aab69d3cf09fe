"""Ties a run in memory to its folder."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._system import _versions
from tfa_ext.training._components import RunComponents
from tfa_ext.training._loop.base import Loop
from tfa_ext.training._storage import checkpoints, export, files, migrations, records, warm_start
from tfa_ext.training._storage.records import EvalRow
from tfa_ext.training.presets._off_policy import OffPolicy

# Checkpoints are spaced so that they take at most this share of the time.
_CHECKPOINT_SHARE = 0.02


class RunStore:
    """Holds a run's history, and saves and restores that with its variables.

    Attributes:
      rows: The evaluations so far.
      seconds: The time spent in training.
      has_weights_only: Whether the run was opened from its export, for want of a checkpoint.
      has_seen_an_end: Whether a training episode has ended.
      next_checkpoint: The `time.monotonic()` at which the next is due.
    """

    def __init__(self, components: RunComponents, loop: Loop) -> None:
        self.rows: list[EvalRow] = []
        self.seconds = 0.0
        self.next_checkpoint = 0.0
        self._config, self._components, self._loop = components.config, components, loop
        self.has_weights_only = self.has_seen_an_end = False
        self._best_rank: export.Rank | None = None
        self._best = export.BestWeights(components.policy)
        self._best_step: int | None = None
        self._changes: list[dict[str, Any]] = []
        self._saved: tuple[Path, int, int, int] | None = None
        self._held: set[Path] = set()
        parts = components.parts
        self._weights = {"agent": parts.agent, "normalizer": components.normalizer}
        self._has_refilled = False
        pool = {"opponents": components.opponents} if components.opponents else {}
        self._contents = checkpoints.Contents(
            {**self._weights, "loop": loop, "best": self._best, **pool},
            {"buffer": parts.buffer, "cache": parts.cache},
            keeps_replay=not self._refills_on_resuming(),
        )

    @property
    def steps(self) -> int:
        return int(self._loop.steps.numpy())

    @property
    def evaluated_until(self) -> int:
        return self.rows[-1].step if self.rows else 0

    def start(self, folder: Path | None) -> None:
        """Resumes the run in `folder` or, if there is none, takes the weights of `init_from`."""
        source, components = self._config.settings.init_from, self._components
        if folder and files.holds_only_results(folder):
            self._open_export(folder, "final")
        elif not (folder and self.restore(folder)) and source:
            kept = components.parts.schedules
            warm_start.take_weights(Path(source), self._weights, components.policy, kept)

    def restore(self, folder: Path) -> bool:
        # An optimiser may keep its rate in a variable, where the checkpoint has an old one.
        rates = [(rate, rate.numpy()) for rate in self._rate_variables()]
        state = checkpoints.restore(folder, self._contents)
        self._changes = self._changes_since(files.find_config(folder), self.steps)
        if state is None:
            return False
        self._take_state(state)
        self._saved = self._position(folder)
        if self._has_just_changed("eval_env_options") or self._has_just_changed("logs"):
            self._best_rank = None
        if self._has_just_changed("learning_rate"):
            for rate, value in rates:
                rate.assign(value)
        refills = not state.get("has_replay", True)
        self._has_refilled = refills or state.get("has_refilled", False)
        if self._has_refilled or any("updates_per_step" in c["settings"] for c in self._changes):
            self._restart_schedule(self._components.parts.loop_options.warmup_steps * refills)
        return True

    def read_policy(self, folder: Path, which: str) -> int:
        """Takes the newest weights of the `final` or `best` policy, and returns their step.

        It writes nothing, so another process may be training in the folder.
        """
        if (state := checkpoints.read_weights(folder, self._contents)) is None:
            self._open_export(folder, which)
            return export.stored_step(folder / files.EXPORTS[which])
        self._take_state(state)
        if which == "final":
            return self.steps
        if self._best_step is None:
            raise ValueError(
                f"{folder} has no best policy yet: it comes with the first evaluation."
            )
        self._best.recall()
        return self._best_step

    def _take_state(self, state: dict[str, Any]) -> None:
        version = migrations.checkpoint_version(state)
        migrations.after_reading(version, self._components.policy, self._best)
        self.has_seen_an_end, self.seconds = state.get("has_seen_an_end", True), state["seconds"]
        self.rows[:] = [EvalRow(*row) for row in state["evaluations"]]
        if self.rows:
            best = max(reversed(self.rows), key=lambda row: row.return_mean)
            self._best_step = state.get("best_step", best.step)
        self._best_rank = export.Rank(*rank) if (rank := state.get("best_rank")) else None

    def _open_export(self, folder: Path, which: str) -> None:
        variables, path = self._components.policy.variables(), folder / files.EXPORTS[which]
        if not path.exists():
            raise ValueError(
                f"The run in {folder} has finished, but has neither checkpoints nor an exported "
                "policy. Choose another root_dir, so that its results stay."
            )
        values = export.stored_weights(path)
        if [variable.shape for variable in variables] != [np.shape(value) for value in values]:
            raise ValueError(f"The export {path} does not fit the settings in its config.json.")
        for variable, value in zip(variables, values):
            variable.assign(value)
        config = files.read_config(folder)
        migrations.after_reading(config.format_version, self._components.policy, self._best)
        self._components.parts.agent.initialize()
        self.rows[:] = records.read_evaluations(folder)
        self._loop.steps.assign(self.evaluated_until)
        self.has_weights_only = True

    @contextlib.contextmanager
    def holding(self, folder: Path) -> Iterator[None]:
        """Locks the folder, unless this run holds it already, and checks that it is this run's."""
        _versions.check_export()
        with contextlib.ExitStack() as stack:
            if (place := folder.resolve()) not in self._held:
                stack.callback(files.lock(folder).release)
                self._held.add(place)
                stack.callback(self._held.discard, place)
                changes = self._config.changes_from(files.find_config(folder))
                files.remove_drafts(folder)
                if self.has_weights_only or files.holds_only_results(folder):
                    raise ValueError(
                        f"{self._config.folder if self.has_weights_only else folder} has a trained "
                        "policy but no checkpoints, so its run cannot go on or be saved. Choose "
                        "another root_dir, with init_from to start from that policy."
                    )
                if "eval_env_options" in changes:
                    # Its score is of another task.
                    (folder / records.BASELINE).unlink(missing_ok=True)
            yield

    def is_behind(self, folder: Path) -> bool:
        return checkpoints.newest_step(folder) > self.steps

    def rank_best(self, max_steps: int, rank: Callable[[], export.Rank]) -> None:
        """Scores the best policy again, unless its rank holds for episodes of up to `max_steps`."""
        holds = self._best_rank and self._best_rank.cut_at in (0, max_steps)
        if self._best_step is not None and not holds:
            with self._best.in_use():
                self._best_rank = rank()

    def add_evaluation(self, row: EvalRow, rank: export.Rank) -> None:
        if self._best_rank is None or rank.matches(self._best_rank):
            self._best.remember()
            self._best_step, self._best_rank = self.steps, rank
        self.rows.append(row)

    def describe(
        self, folder: Path, stop: int, finished: bool = False, stopped: bool = False
    ) -> None:
        files.write_config(
            folder / records.CONFIG,
            self._config.agent,
            self._config.as_json(),
            steps=stop,
            finished=finished,
            stopped_early=stopped and not finished,
            actors=self._config.has_server,
            recodes_actions=self._config.recodes_actions,
            compiles=self._loop.compiles,
            changes=self._changes,
        )
        # Rows from after the checkpoint go, and are measured again.
        records.write_evaluations(folder, self.rows)

    def save_checkpoint(self, folder: Path) -> None:
        started, pause = time.monotonic(), self._config.settings.checkpoint_seconds
        weights = self._components.policy.variables()
        if not all(np.isfinite(variable.numpy()).all() for variable in weights):
            raise FloatingPointError(
                f"The weights became NaN or infinite by step {self.steps}. Lower the learning rate."
            )
        self._loop.build()
        state: dict[str, Any] = {
            "evaluations": self.rows,
            "seconds": self.seconds,
            "best_step": self._best_step,
            "best_rank": self._best_rank,
        }
        state.update(has_refilled=self._has_refilled, has_seen_an_end=self.has_seen_an_end)
        checkpoints.save(folder, self._contents, self.steps, state)
        self._saved = self._position(folder)
        if pause:
            pause = max(pause, (time.monotonic() - started) / _CHECKPOINT_SHARE)
        self.next_checkpoint = time.monotonic() + pause

    def finish(self, folder: Path, stop: int, stopped: bool = False) -> None:
        """Writes all that the folder still lacks."""
        if self._saved != self._position(folder):
            self.save_checkpoint(folder)
        export.export(folder, self._components.policy, self.steps, self._best, self._best_step)
        self.describe(folder, stop, bool(self.rows) and self.evaluated_until >= stop, stopped)

    def save(self, folder: Path, stop: int, stopped: bool) -> None:
        """As `finish`, but always with a checkpoint, since a user may have changed the weights."""
        self._saved = None
        if (
            stored := files.find_config(folder)
        ) is None or stored.format_version < records.FORMAT_VERSION:
            # The settings must be there before a checkpoint that needs them.
            self.describe(folder, stop)
        self.finish(folder, stop, stopped)

    def _refills_on_resuming(self) -> bool:
        settings = self._config.settings
        return isinstance(settings, OffPolicy) and not (
            settings.checkpoint_buffer or self._config.has_server
        )

    def _restart_schedule(self, pause: int) -> None:
        """Counts the updates that are due from `pause` steps on."""
        self._loop.steps.assign_add(pause)
        self._loop._restart_schedule()
        self._loop.steps.assign_sub(pause)

    def _position(self, folder: Path) -> tuple[Path, int, int, int]:
        return folder, self.steps, int(self._weights["agent"].train_step_counter), len(self.rows)

    def _has_just_changed(self, name: str) -> bool:
        return any(name in c["settings"] and c["step"] == self.steps for c in self._changes)

    def _changes_since(self, config: files.StoredConfig | None, step: int) -> list[dict[str, Any]]:
        """The folder's log of changed settings, with this run's. None can lie after `step`."""
        log = [{**c, "step": min(c["step"], step)} for c in (config.changes if config else ())]
        changed = self._config.changes_from(config)
        changed.pop("checkpoint_seconds", None)
        return [*log, {"step": step, "settings": changed}] if changed else log

    def _rate_variables(self) -> list[tf.Variable]:
        members = tf.train.TrackableView(self._weights["agent"]).descendants()
        rates = [member.learning_rate for member in members if hasattr(member, "apply_gradients")]
        return [rate for rate in rates if isinstance(rate, tf.Variable)]
