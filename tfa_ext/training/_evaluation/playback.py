"""Plays a controller on a task of its own, for scores, recordings and pictures."""

import contextlib
import ctypes.util
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gym
import numpy as np
import tensorflow as tf
from PIL import Image
from tf_agents.environments import TFEnvironment

from tfa_ext._system import _imports
from tfa_ext._tf import _draws
from tfa_ext.environments import _loading
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.training import _randomness
from tfa_ext.training._evaluation import portable
from tfa_ext.training._evaluation.controllers import Controller, Trained
from tfa_ext.training._evaluation.evaluator import MOST_ENVS, Evaluator
from tfa_ext.training._evaluation.recording import Recorder
from tfa_ext.training._evaluation.scores import Episode, Evaluation
from tfa_ext.training._lookback import profile
from tfa_ext.training.presets import Preset

_CHECKED_ENVS = 3
_MOST_FRAMES = 1000
_GIF_WIDTH = 400
_FRAME_MILLISECONDS = 30


class Playback:
    """A controller, or an export's folder, and the environment to run it in.

    Attributes:
      env: What `environments.load` takes.
      max_steps: Where episodes are cut, unless a call says otherwise.
    """

    def __init__(
        self,
        controller: Controller | Path,
        env: str | Callable[..., Any],
        options: Mapping[str, Any],
        action_mask: str = "auto",
        max_steps: int = Preset.eval_max_steps,
    ) -> None:
        if isinstance(controller, Path):
            controller = Trained.exported(str(controller), controller, trust=False)
        self.controller, self.env, self.max_steps = controller, env, max_steps
        self._options, self._action_mask = options, action_mask

    def evaluate(self, episodes: int, seed: int, max_steps: int | None = None) -> Evaluation:
        with self._playing(min(episodes, MOST_ENVS), seed) as (env, policy):
            return Evaluator(env, policy, self.max_steps).evaluate(episodes, seed, max_steps)

    def try_one_step(self) -> None:
        with self._playing(1, 0) as (env, policy):
            next(Evaluator(env, policy, 1).episodes(1, 0))

    def record(self, path: Path, episodes: int, seed: int, overwrite: bool) -> Evaluation:
        """As `evaluate`, and saves the episodes as a dataset."""
        with self._playing(min(episodes, MOST_ENVS), seed) as (env, policy):
            return Recorder(env, policy, self.max_steps).record(path, episodes, seed, overwrite)

    def episodes(self, count: int, seed: int) -> list[Episode]:
        """A few, with their rows."""
        with self._playing(count, seed) as (env, policy):
            return list(Recorder(env, policy, self.max_steps).episodes(count, seed))

    def measure_memory(
        self,
        sees_actions: bool,
        episodes: int,
        seed: int,
        may_be_endless: bool,
        say: Callable[[str], None],
    ) -> profile.MemoryProfile:
        with self._playing(min(episodes, profile.EPISODES), seed) as (env, policy):
            cut = None if may_be_endless else self.max_steps
            return profile.measure(policy, env, sees_actions, episodes, seed, cut, say)

    def convert(self, path: Path, seed: int, takes_previous_action: bool = False) -> int:
        """Writes ONNX or TFLite, and returns how many of its actions were checked."""
        assert isinstance(self.controller, Trained)
        with self._playing(_CHECKED_ENVS, seed) as (env, _):
            return portable.write(self.controller.as_export(), env, path, takes_previous_action)

    def save_gif(self, path: Path, seed: int) -> int:
        """Saves one episode, up to 1,000 frames, and returns their number."""
        # gym opens a window even to draw into an array.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        if "DISPLAY" not in os.environ and ctypes.util.find_library("EGL"):
            os.environ.setdefault("MUJOCO_GL", "egl")
        try:
            batch = self._load(1, seed, render_mode="rgb_array")
        except TypeError:
            # Only gymnasium and EnvPool take the mode at construction.
            batch = self._load(1, seed)
        with self._acting_in(batch, seed) as (env, policy):
            time_step, state = env.reset(), policy.get_initial_state(env.batch_size)
            frames = [self._frame(env)]
            while not time_step.is_last()[0] and len(frames) < _MOST_FRAMES:
                seen = tf.nest.map_structure(tf.convert_to_tensor, time_step)
                with _draws.keyed(_draws.key(seed, len(frames) - 1)):
                    action, state, _ = policy.action(seen, state)
                time_step = env.step(tf.nest.map_structure(np.asarray, action))
                frames.append(self._frame(env))
        path.parent.mkdir(parents=True, exist_ok=True)
        frames[0].save(
            path,
            "GIF",
            save_all=True,
            append_images=frames[1:],
            duration=_FRAME_MILLISECONDS,
            loop=0,
        )
        return len(frames)

    def _playing(self, num_envs: int, seed: int) -> contextlib.AbstractContextManager[Any]:
        if num_envs < 1:
            raise ValueError(f"episodes must be at least 1, not {num_envs}.")
        return self._acting_in(self._load(num_envs, seed), seed)

    @contextlib.contextmanager
    def _acting_in(self, batch: Batch, seed: int) -> Iterator[tuple[Any, Any]]:
        with (
            contextlib.closing(batch),
            _randomness.apart(seed),
            self.controller.acting_in(batch, self._action_mask) as (env, policy),
        ):
            batch.seed(seed)
            yield env, policy

    def _load(self, num_envs: int, seed: int, **options: Any) -> Batch:
        options.update(self._options)
        limit, attempts = options.pop("max_episode_steps", None), options.pop("attempts", 1)
        request = _loading.Request(num_envs, seed, limit or None, attempts)
        with _randomness.apart(seed):
            return _loading.open_batch(self.env, options, request)

    def _frame(self, env: Any) -> Image.Image:
        try:
            pixels = env.render() if isinstance(env, TFEnvironment) else env.render("rgb_array")
        except (NotImplementedError, gym.error.UnsupportedMode):
            pixels = None
        if np.ndim(pixels) != 3:
            name = _imports.reference(self.env)
            raise ValueError(f"{name} does not render to pictures, so leave out --gif.")
        pixels = np.asarray(pixels)
        image = Image.fromarray(
            (pixels * 255 if pixels.dtype.kind == "f" else pixels).astype(np.uint8)
        )
        size = _GIF_WIDTH, round(image.height * _GIF_WIDTH / image.width)
        return image.resize(size, Image.Resampling.NEAREST if image.width < 100 else None)
