"""Brings experience of any outer shape to `[B, T]`, for `shapes` and for our agents."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _padding


def leaves_for(nest: Nest, spec: Nest, *, exact: bool, path: str = "") -> list[Any]:
    """The values of `nest` in the order of `spec`'s leaves. Lists and tuples count as alike.

    Args:
      nest: The values.
      spec: The structure to follow.
      exact: Whether a field that `spec` lacks is an error. Otherwise it is dropped.
      path: Where `nest` sits in the whole, for error messages.
    """
    if not tf.nest.is_nested(spec):
        return [nest]
    wanted = _graph.children(spec)
    if not wanted and not (exact and tf.nest.flatten(nest)):
        return []
    given = _graph.children(nest) if tf.nest.is_nested(nest) else {}
    if (
        any(key not in given for key in wanted)
        or (exact and len(given) != len(wanted))
        or (not wanted)
    ):
        found = f"the fields {list(given)}" if given else f"a {type(nest).__name__}"
        raise ValueError(
            f"`{path or 'The data'}` has {found}, but its spec has the fields {list(wanted)}. "
            "Use the spec of the policy that collects the data (`policy.trajectory_spec`)."
        )
    return [
        leaf
        for key, child in wanted.items()
        for leaf in leaves_for(
            given[key], child, exact=exact, path=f"{path}.{key}" if path else str(key)
        )
    ]


@_graph.no_autograph
def to_batch_time(nest: Nest, spec: Nest, axis: int = 0) -> Nest:
    """See `shapes.to_batch_time`. A single outer dimension gets a new one at `axis`."""
    spec = tensor_spec.from_spec(_graph.plain(spec))
    outer: tf.TensorShape | None = None
    values = []
    for name, leaf_spec, leaf in zip(
        _graph.field_names(spec), tf.nest.flatten(spec), leaves_for(nest, spec, exact=False)
    ):
        value = tf.convert_to_tensor(leaf, dtype_hint=leaf_spec.dtype)
        if value.shape.rank is None:
            values.append(_of_unknown_rank(value, leaf_spec.shape, axis))
            continue
        rank = value.shape.rank - leaf_spec.shape.rank
        if not 0 <= rank <= 2 or not value.shape[rank:].is_compatible_with(leaf_spec.shape):
            raise ValueError(
                f"`{name}` has shape {value.shape}, but must be its spec's shape "
                f"{leaf_spec.shape} after at most two outer dimensions, [B, T]."
            )
        outer = value.shape[:rank] if outer is None else outer
        if not outer.is_compatible_with(value.shape[:rank]):
            raise ValueError(
                f"`{name}` has the outer dimensions {value.shape[:rank]}, but the fields before "
                f"it have {outer}. Give every field the same [T] or [B, T]."
            )
        for _ in range(2 - rank):
            value = tf.expand_dims(value, axis if rank else 0)
        values.append(value)
    return tf.nest.pack_sequence_as(spec, values)


def _of_unknown_rank(value: tf.Tensor, inner: tf.TensorShape, axis: int) -> tf.Tensor:
    """`common.function` forgets the rank once it has seen both `[T]` and `[B, T]`."""
    outer = tf.shape(value)[: tf.rank(value) - inner.rank]
    missing = 2 - tf.size(outer)
    outer = tf.pad(outer, [[missing, 0] if axis == 0 else [0, missing]], constant_values=1)
    return tf.reshape(value, [outer[0], outer[1], *inner])


@_graph.no_autograph
def valid_mask(experience: Trajectory) -> tf.Tensor:
    """See `shapes.valid_mask`."""
    return _with_last_column(experience, _padding.ends_whole_episode)


@_graph.no_autograph
def valid_before_last(experience: Trajectory) -> tf.Tensor:
    """`valid_mask` for code that reads each transition from two rows, so never from the last."""
    return _with_last_column(
        experience, lambda rows: tf.zeros_like(rows.step_type, tf.bool)[..., -1:]
    )


def _with_last_column(experience: Trajectory, last: Callable[[Trajectory], tf.Tensor]) -> tf.Tensor:
    step_type = tf.convert_to_tensor(experience.step_type)
    if step_type.shape.rank == 0:
        raise ValueError("valid_mask needs [T] or [B, T] experience, but got a single row.")
    true_end = _padding.is_true_end(experience.next_step_type, experience.discount)
    valid = ~_padding.episode_breaks(step_type[..., :-1], step_type[..., 1:], true_end[..., :-1])
    return tf.concat([valid, last(experience)], axis=-1)


@_graph.no_autograph
def pad_and_stack(episodes: Sequence[Trajectory], keep_last: bool = False) -> Trajectory:
    """See `shapes.pad_and_stack`. `keep_last` never turns a stored row into a boundary row."""
    if isinstance(episodes, Trajectory) or not episodes:
        raise ValueError("pad_and_stack needs a list of at least one [T, ...] Trajectory.")
    for index, episode in enumerate(episodes):
        if not isinstance(episode, Trajectory):
            raise TypeError(f"Episode {index} is a {type(episode).__name__}, not a Trajectory.")
        shape = tf.convert_to_tensor(episode.step_type).shape
        if shape.rank != 1 or shape[0] == 0:
            raise ValueError(
                f"Episode {index} has the outer shape {shape}. Each must be [T], with T >= 1."
            )
    lengths = tf.stack([tf.size(episode.step_type) for episode in episodes])
    steps = tf.minimum(tf.range(tf.reduce_max(lengths)), lengths[:, None] - 1)
    rows = tf.cumsum(lengths, exclusive=True)[:, None] + steps
    stacked = tf.nest.map_structure(lambda *parts: tf.gather(tf.concat(parts, 0), rows), *episodes)
    padded = _padding.mark_padding(stacked, lengths)
    if not keep_last:
        return padded
    stored = tf.sequence_mask(lengths)
    marks = {
        name: tf.nest.map_structure(
            functools.partial(_graph.where, stored), getattr(stacked, name), getattr(padded, name)
        )
        for name in ("step_type", "next_step_type", "reward")
    }
    return stacked._replace(**marks)


class _Traces:
    """Holds functions where `tf.Module` does not look, to keep them out of checkpoints."""

    def __init__(self) -> None:
        self.functions: dict[Any, Callable[..., LossInfo]] = {}


class AnyOuterDims:
    """Placed before a `TFAgent` class, adapts the input of `train` and `loss`."""

    training_data_spec: Nest
    train_sequence_length: int | None
    # Where a single outer dimension gets its second: 0 reads it as time, 1 as the batch.
    _new_axis = 0
    # An agent that does not bootstrap can use the last row of an episode with no boundary row.
    _learns_from_last_row = False

    @_graph.no_autograph
    def train(
        self, experience: Nest, weights: types.Tensor | None = None, **kwargs: Any
    ) -> LossInfo:
        """Makes one update.

        Args:
          experience: A `[T, ...]` or `[B, T, ...]` trajectory, or a list of `[T, ...]` episodes.
          weights: A scalar, one weight for each sequence `[B]`, or for each row `[B, T]` where
            the agent takes that.
          **kwargs: Passed to the agent's `_train`. With any, the update is not traced here.

        Returns:
          A `LossInfo`: the scalar loss, and the agent's extras.

        Raises:
          ValueError: If a field, the length T or the weights do not fit the agent.
        """
        return self._call_adapted(self._train_on_sequences, experience, weights, kwargs)

    @_graph.no_autograph
    def loss(
        self,
        experience: Nest,
        weights: types.Tensor | None = None,
        training: bool = False,
        **kwargs: Any,
    ) -> LossInfo:
        """Computes the loss, and changes no weight.

        Args:
          experience: A `[T, ...]` or `[B, T, ...]` trajectory, or a list of `[T, ...]` episodes.
          weights: A scalar, one weight for each sequence `[B]`, or for each row `[B, T]` where
            the agent takes that.
          training: Whether the networks run in training mode.
          **kwargs: Passed to the agent's `_loss`. With any, the loss is not traced here.

        Returns:
          A `LossInfo`: the scalar loss, and the agent's extras.

        Raises:
          ValueError: If a field, the length T or the weights do not fit the agent.
        """
        method = functools.partial(self._loss_on_sequences, training=training)
        return self._call_adapted(method, experience, weights, kwargs, key=("loss", training))

    def _train_on_sequences(self, experience: Trajectory, **options: Any) -> LossInfo:
        return super().train(experience, **options)  # type: ignore[misc]

    def _loss_on_sequences(self, experience: Trajectory, **options: Any) -> LossInfo:
        return super().loss(experience, **options)  # type: ignore[misc]

    def _call_adapted(
        self,
        method: Callable[..., LossInfo],
        experience: Nest,
        weights: types.Tensor | None,
        kwargs: dict[str, Any],
        key: Any = "train",
    ) -> LossInfo:
        if type(experience) in (list, tuple):
            experience = self._stack(experience)
        if not isinstance(experience, Trajectory):
            return method(experience, weights=weights, **kwargs)
        experience = to_batch_time(experience, self._spec_for(experience), self._new_axis)
        self._check_length(experience.step_type.shape)
        if weights is not None:
            weights = tf.cast(weights, tf.float32)
            self._check_weights(weights.shape, experience.step_type.shape)
        experience, weights = self._completed(experience, weights)
        method = functools.partial(self._call_on_sequences, method)
        # A nested function cannot hold the synchronisation points of a replicated update.
        if kwargs or tf.distribute.has_strategy():
            return method(experience, weights=weights, **kwargs)
        return self._traced(key, method, experience, weights)

    def _call_on_sequences(
        self,
        method: Callable[..., LossInfo],
        experience: Trajectory,
        weights: types.Tensor | None,
        **kwargs: Any,
    ) -> LossInfo:
        """Calls the agent's own `train` or `loss` on checked `[B, T]` experience."""
        return method(experience, weights=weights, **kwargs)

    def _completed(
        self, experience: Trajectory, weights: tf.Tensor | None
    ) -> tuple[Trajectory, tf.Tensor | None]:
        """For an agent that needs more rows than it was given."""
        return experience, weights

    def _spec_for(self, experience: Trajectory) -> Nest:
        return self.training_data_spec

    def _stack(self, episodes: Sequence[Any]) -> Trajectory:
        if len(episodes) == 2 and not isinstance(episodes[1], Trajectory):
            raise ValueError(
                "This looks like a buffer's (experience, info) pair. Pass the experience alone: "
                "`experience, info = next(iterator)`."
            )
        return pad_and_stack(episodes, keep_last=self._learns_from_last_row)

    def _check_length(self, shape: tf.TensorShape) -> None:
        wanted = self.train_sequence_length
        if wanted is not None and shape[1] not in (None, wanted):
            raise ValueError(
                f"{type(self).__name__} got experience of shape [B, T] = {shape.as_list()}, but "
                f"trains on [B, {wanted}]. Sample with `num_steps={wanted}`, or give the agent a "
                "recurrent network, which takes any T."
            )

    def _check_weights(self, shape: tf.TensorShape, outer: tf.TensorShape) -> None:
        if shape.rank not in (0, 1, 2) or not shape.is_compatible_with(outer[: shape.rank]):
            raise ValueError(
                f"weights has shape {shape}, but experience has [B, T] = {outer.as_list()}. Give "
                "one weight for each sequence, [B], or for each row, [B, T], and keep to one form."
            )

    def _traced(
        self,
        key: Any,
        method: Callable[..., LossInfo],
        experience: Trajectory,
        weights: types.Tensor | None,
    ) -> LossInfo:
        values = tf.nest.flatten(experience) + ([] if weights is None else [weights])
        outer = [None, self.train_sequence_length]
        signature = tuple(
            tf.TensorSpec(outer + value.shape[2:], value.dtype)
            for value in tf.nest.flatten(experience)
        )
        count = len(signature)
        if weights is not None:
            signature += (tf.TensorSpec([None] * weights.shape.rank),)
        functions = vars(self).setdefault("_traces", _Traces()).functions
        if (key, signature) not in functions:
            structure = tf.nest.map_structure(lambda _: 0, experience)

            def call(*flat: tf.Tensor) -> LossInfo:
                rows = tf.nest.pack_sequence_as(structure, flat[:count])
                return method(rows, weights=flat[count] if flat[count:] else None)

            functions[key, signature] = tf.function(call, signature, autograph=False)
        return functions[key, signature](*values)
