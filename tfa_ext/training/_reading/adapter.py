"""How a run reads its task: the form of the actions, the mask, and each field's encoding."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext import environments, networks
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import gym_spaces, wrapping
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._wrappers import action_code, action_masks, history, in_graph
from tfa_ext.networks import _plans
from tfa_ext.networks._history import beside_history
from tfa_ext.networks._parts import new_layer
from tfa_ext.training._reading import masks, policies
from tfa_ext.training.presets import Preset

Environment: TypeAlias = PyEnvironment | TFEnvironment


class TaskAdapter:
    """Stands between a batch of environments and an agent. An observation passes, in this order,
    the mask from `info`, the previous action and reward, the `splitter` and the `encoder`.

    Attributes:
      settings: The run's.
      batch: The environments as they were loaded.
      bare_env: Those, with any mask from `info` in their observation. Exports act in this.
      env: That one as the agent sees it.
      code: The `ActionCode` between the two.
      time_step_spec: The tensor specs of `env`.
      splitter: Splits the mask off an observation of `env`, or is `None`.
      encoder: Makes a network's encoder from the spec that the network sees.
      encoder_is_used: Whether a network has asked for the user's own.
    """

    def __init__(self, batch: Batch, settings: Preset, recodes_actions: bool) -> None:
        reward = batch.time_step_spec().reward
        if tf.nest.is_nested(reward) or tuple(reward.shape):
            raise ValueError(
                f"A reward must be one number, but the reward_spec is {reward}. Weigh "
                "its parts and sum them in a wrapper."
            )
        self.settings, self.batch = settings, batch
        action_spec = tensor_spec.to_nest_array_spec(batch.action_spec())
        self._sizes = sizes = action_code.part_sizes(action_spec)
        self._mask = mask = masks.find(batch, sizes, settings.action_mask)
        most_joint = settings.most_joint_actions
        if mask and action_masks.layout(mask.spec, sizes) == action_masks.JOINT and len(sizes) > 1:
            # Separate heads could not obey it.
            most_joint = math.prod(sizes)
        self.code = action_code.ActionCode(action_spec, most_joint if recodes_actions else None)

        self.bare_env = self.env = self._with_mask(batch)
        is_tensors = isinstance(batch, TFEnvironment)
        if not self.code.is_identity:
            coded = in_graph.CodedActions if is_tensors else action_code.CodedActions
            self.env = coded(self.env, self.code)
        self._bare_spec = self._with_true_bounds(self.env.time_step_spec())
        self.time_step_spec = self._bare_spec
        if settings.previous_action_reward:
            wrap = in_graph.WithHistory if is_tensors else environments.PreviousActionRewardWrapper
            self.env = wrap(self.env)
            spec = tensor_spec.from_spec(self.env.time_step_spec())
            seen = {**spec.observation, history.FIELDS[0]: self._bare_spec.observation}
            self.time_step_spec = spec._replace(observation=seen)
        self.splitter = self.splitter_under(*history.FIELDS[: settings.previous_action_reward])

        self.encoder: Callable[[Nest], tf.keras.layers.Layer] = self._own_encoder
        self.encoder_is_used = False
        self._plans: dict[str, _plans.Plan] = {}
        if not settings.encoder:
            plain = functools.partial(networks.FieldEncoder, embed=False)
            self.encoder = networks.FieldEncoder if settings.embed else plain
            self._plans = {
                n: _plans.plan(leaf, settings.embed) for n, leaf in self._fields().items()
            }
        self._tell_validator(batch)

    @property
    def mask_in_info(self) -> str | None:
        """The mask's name, if it comes from `info`."""
        return self._mask.info_key if self._mask else None

    def splitter_under(self, *path: str) -> Callable[[Nest], tuple[Nest, Nest]] | None:
        """For observations that hold those of `bare_env` at `path`."""
        if self._mask is None:
            return None
        path = (*path, *self._mask.path)
        return action_masks.splitter(path, self._mask.spec, self._sizes, self.code.is_joint)

    def on_bare_env(self, policy: TFPolicy) -> TFPolicy:
        """From a policy for `env`, one for `bare_env`."""
        if self.settings.previous_action_reward:
            policy = policies.HistoryPolicy(policy)
        bounds: list[tuple[np.ndarray, np.ndarray] | None]
        bounds = [None] * len(tf.nest.flatten(self.code.outer_spec))
        if self.batch.action_space is not None:
            bounds = list(gym_spaces.inner_bounds(self.batch.action_space))
        if self.code.is_identity and not any(bounds):
            return policy
        return policies.DecodingPolicy(policy, self.code, bounds)

    def with_info_mask(self, time_step: TimeStep) -> TimeStep:
        """A time step of `batch` as `bare_env` would give it, by its last `info`."""
        is_wrapped = isinstance(self.bare_env, environments.InfoMaskWrapper)
        return self.bare_env._masked(time_step) if is_wrapped else time_step

    def another(self, batch: Batch) -> Environment:
        """A second batch of the task, made like `bare_env`."""
        wrapping.check_distinct([*self.batch.members, *batch.members])
        theirs, ours = (
            masks.shapes_of((each.observation_spec(), each.action_spec()))
            for each in (batch, self.batch)
        )
        if theirs != ours:
            raise ValueError(
                f"Evaluation's observations and actions have the shapes {theirs}, and training's "
                f"{ours}. Choose eval_env_options that keep the spaces."
            )
        self._tell_validator(batch)
        return self._with_mask(batch)

    def sample_encoder(self) -> tf.keras.layers.Layer:
        """One of the user's own, to ask what it does. It has no variables yet."""
        spec, split = self._bare_spec.observation, self.splitter_under()
        return new_layer(self.settings.encoder, split(spec)[0] if split else spec, "encoder")

    def __str__(self) -> str:
        plans = self._plans
        lines = [
            f"{name}: {spec.dtype.name} {list(spec.shape)}, {plans.get(name, 'by the encoder')}"
            + ", normalised" * (self.settings.normalize_observations and spec.dtype.is_floating)
            for name, spec in self._fields().items()
        ]
        if self.settings.previous_action_reward:
            lines.append("also seen: the previous action and reward")
        mask = "none"
        if self._mask:
            mask = f"{self._mask}, with flags {action_masks.layout(self._mask.spec, self._sizes)}"
        limit = f"{self.batch.time_limit:,} steps" if self.batch.time_limit else "none declared"
        lines += [f"action: {self.code}", f"mask: {mask}", f"time limit: {limit}"]
        return "\n  ".join([f"Reading {self.settings.env} as", *lines])

    def _own_encoder(self, spec: Nest) -> tf.keras.layers.Layer:
        self.encoder_is_used, code = True, self.settings.encoder
        if self.settings.previous_action_reward:
            return beside_history(code)(spec)
        return new_layer(code, spec, "encoder")

    def _true_spec(self) -> Nest:
        """Of `batch`'s observation, with true bounds for codes that it declares as pixels."""
        spec = tensor_spec.from_spec(self.batch.observation_spec())
        grids = self.batch.code_grids if self.settings.embed else {}
        leaves = [
            BoundedTensorSpec(leaf.shape, leaf.dtype, 0, grids[name]) if name in grids else leaf
            for name, leaf in zip(_graph.field_names(spec, "observation"), tf.nest.flatten(spec))
        ]
        return tf.nest.pack_sequence_as(spec, leaves)

    def _fields(self) -> dict[str, tf.TensorSpec]:
        """`batch`'s own fields by name, without the mask."""
        spec = self._true_spec()
        fields = zip(_graph.field_names(spec, "observation"), tf.nest.flatten(spec))
        return {n: leaf for n, leaf in fields if not f"{n}.".startswith(f"{self._mask}.")}

    def _with_true_bounds(self, spec: TimeStep) -> TimeStep:
        seen = self._true_spec()
        if self._mask and self._mask.info_key:
            seen = action_masks.with_mask(seen, tensor_spec.from_spec(self._mask.spec))
        seen = tf.nest.map_structure(_fit_to_sample, seen)
        return tensor_spec.from_spec(spec)._replace(observation=seen)

    def _tell_validator(self, batch: Batch) -> None:
        for name, plan in self._plans.items() if batch.has_own_bounds else ():
            if plan.values in ("one-hot", "embedded"):
                batch.validator.categories.add(name)
            elif plan.values == "pixels" and plan.height_axis is not None:
                side = self._fields()[name].shape[plan.height_axis]
                batch.validator.pictures.update([name] * (side < _plans.SMALLEST_PICTURE))

    def _with_mask(self, batch: Batch) -> Environment:
        key = self.mask_in_info
        return environments.InfoMaskWrapper(batch, key) if key else batch


def _fit_to_sample(spec: tf.TensorSpec) -> tf.TensorSpec:
    """Networks are built on a stock sample, which under NumPy 2 overflows on a scalar bound 255."""
    if spec.dtype != tf.uint8 or not spec.shape.rank:
        return spec
    spec = BoundedTensorSpec.from_spec(spec)
    bounds = np.atleast_1d(spec.minimum, spec.maximum)
    return BoundedTensorSpec(spec.shape, spec.dtype, *bounds, spec.name)
