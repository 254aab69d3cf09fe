"""Plays an exported policy, for scores and for pictures."""

import ctypes.util
import os
from pathlib import Path
from typing import Any

import gym
import numpy as np
import tensorflow as tf
from PIL import Image
from tf_agents.environments import TFEnvironment

from tfa_ext import environments
from tfa_ext._system import _imports, _paths
from tfa_ext._tf import _graph, _saved_models
from tfa_ext.environments import _loading
from tfa_ext.environments._wrappers import action_masks
from tfa_ext.training._evaluation import portable
from tfa_ext.training._evaluation.evaluator import MOST_ENVS, Evaluation, Evaluator
from tfa_ext.training._evaluation.recording import Recorder
from tfa_ext.training._lookback import profile
from tfa_ext.training.presets import Preset

_CHECKED_ENVS = 3
_MOST_FRAMES = 1000
_GIF_WIDTH = 400
_FRAME_MILLISECONDS = 30


class Playback:
    """A SavedModel policy, and the environment to run it in."""

    def __init__(
        self,
        export: Path,
        env: Any,
        options: dict[str, Any],
        mask_key: str | None = None,
        trust: bool = False,
    ) -> None:
        if trust:
            self._policy = tf.saved_model.load(str(_paths.literal(export)))
        else:
            way_out = "If you trust whoever made it, pass trust=True (--trust to a command)."
            self._policy = _saved_models.load_harmless(export, way_out)
        self._env, self._name = env, _imports.reference(env)
        self._options, self._mask_key = options, mask_key

    def evaluate(
        self, episodes: int, seed: int, max_steps: int = Preset.eval_max_steps
    ) -> Evaluation:
        env = self._load_checked(min(episodes, MOST_ENVS), seed)
        return Evaluator(env, self._policy, max_steps).evaluate(episodes, seed)

    def record(
        self, path: Path, episodes: int, seed: int, max_steps: int, overwrite: bool
    ) -> Evaluation:
        """As `evaluate`, and saves the episodes as a dataset."""
        env = self._load_checked(min(episodes, MOST_ENVS), seed)
        return Recorder(env, self._policy, max_steps).record(path, episodes, seed, overwrite)

    def measure_memory(
        self, sees_actions: bool, episodes: int, seed: int, max_steps: int
    ) -> profile.MemoryProfile:
        env = self._load_checked(min(episodes, profile.EPISODES), seed)
        return profile.measure(self._policy, env, sees_actions, episodes, seed, max_steps)

    def convert(self, path: Path, seed: int) -> int:
        """Writes ONNX or TFLite, and returns how many of its actions were checked."""
        env = self._load_checked(_CHECKED_ENVS, seed)
        return portable.write(self._policy, env, path)

    def save_gif(self, path: Path, seed: int) -> int:
        """Saves one episode, up to 1,000 frames, and returns their number."""
        # gym opens a window even to draw into an array.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        if "DISPLAY" not in os.environ and ctypes.util.find_library("EGL"):
            os.environ.setdefault("MUJOCO_GL", "egl")
        try:
            env = self._load(1, seed, render_mode="rgb_array")
        except TypeError:
            # Only gymnasium and EnvPool take the mode at construction.
            env = self._load(1, seed)
        time_step, state = env.reset(), self._policy.get_initial_state(env.batch_size)
        frames = [self._frame(env)]
        while not time_step.is_last()[0] and len(frames) < _MOST_FRAMES:
            action, state, _ = self._policy.action(time_step, state)
            time_step = env.step(tf.nest.map_structure(np.asarray, action))
            frames.append(self._frame(env))
        env.close()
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

    def _load(self, num_envs: int, seed: int, **options: Any) -> Any:
        """The environment, with the mask from its `info` if the policy takes one."""
        options.update(self._options)
        limit, attempts = options.pop("max_episode_steps", None), options.pop("attempts", 1)
        env: Any = _loading.open_batch(
            self._env, options, _loading.Request(num_envs, seed, limit, attempts)
        )
        time_step = self._policy.action.concrete_functions[0].structured_input_signature[0][0]
        takes_mask = action_masks.FIELD in _graph.field_names(time_step.observation)
        if takes_mask and action_masks.FIELD not in _graph.field_names(env.observation_spec()):
            env = environments.InfoMaskWrapper(env, self._mask_key)
            env.seed(seed)
        return env

    def _frame(self, env: Any) -> Image.Image:
        try:
            pixels = env.render() if isinstance(env, TFEnvironment) else env.render("rgb_array")
        except (NotImplementedError, gym.error.UnsupportedMode):
            pixels = None
        if np.ndim(pixels) != 3:
            raise ValueError(f"{self._name} does not render to pictures, so leave out --gif.")
        pixels = np.asarray(pixels)
        image = Image.fromarray(
            (pixels * 255 if pixels.dtype.kind == "f" else pixels).astype(np.uint8)
        )
        size = _GIF_WIDTH, round(image.height * _GIF_WIDTH / image.width)
        return image.resize(size, Image.Resampling.NEAREST if image.width < 100 else None)

    def _load_checked(self, num_envs: int, seed: int) -> Any:
        env = self._load(num_envs, seed)
        try:
            self._policy.action(env.reset(), self._policy.get_initial_state(env.batch_size))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The policy cannot read {self._name}'s observations, {env.observation_spec()}. "
                "Use the environment that it was trained on."
            ) from error
        return env
