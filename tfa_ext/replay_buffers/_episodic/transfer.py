"""Moves whole episodes between buffers, in the stock `Episodes` form of TensorLists."""

from typing import Any

import tensorflow as tf
from tf_agents.replay_buffers.episodic_replay_buffer import Episodes

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._episodic.ledger import FREE, Ledger
from tfa_ext.replay_buffers._episodic.log import COMPLETE, ID, LENGTH
from tfa_ext.replay_buffers._episodic.reader import EpisodeReader
from tfa_ext.replay_buffers._episodic.writer import EpisodeWriter
from tfa_ext.shapes import _padding


def extract(ledger: Ledger, reader: EpisodeReader, locations: tf.Tensor, clear: bool) -> Episodes:
    """The newest episode whose id is each location, modulo the capacity. Empty if there is none."""
    held = tf.concat([FREE[None], reader.held()], 0)
    matches = tf.equal(locations[:, None], held[:, ID] % ledger.capacity) & (held[:, ID] >= 0)
    records = tf.gather(held, tf.reduce_max(tf.where(matches, tf.range(tf.shape(held)[0]), 0), 1))
    positions = tf.RaggedTensor.from_row_lengths(
        ledger.positions(records), records[:, LENGTH], validate=False
    )
    spec = ledger.log.spec

    def as_lists(index: tf.Tensor) -> list[tf.Tensor]:
        return [
            tf.raw_ops.TensorListFromTensor(
                tensor=field, element_shape=tf.constant(shape, tf.int32)
            )
            for field, shape in zip(tf.nest.flatten(ledger.log.read(positions[index])), spec.shapes)
        ]

    lists = tf.map_fn(
        as_lists, tf.range(tf.size(locations)), fn_output_signature=[tf.variant] * len(spec.specs)
    )
    if clear:

        def is_extracted(ids: tf.Tensor) -> tf.Tensor:
            return tf.reduce_any(tf.equal(ids[:, None], records[:, ID]), axis=1)

        numbers = ledger.finished.held()
        extracted = numbers[is_extracted(ledger.finished.records(numbers)[:, ID])]
        ledger.finished.empty(extracted, ledger.weights)
        ledger.empty_open(is_extracted(ledger.table[:, ID]))
    return Episodes(records[:, LENGTH], tf.cast(records[:, COMPLETE], tf.uint8), spec.pack(lists))


def extend(
    ledger: Ledger,
    writer: EpisodeWriter,
    ids: tf.Tensor,
    indices: tf.Tensor,
    begins: tf.Tensor,
    completed: tf.Tensor,
    *lists: tf.Tensor,
) -> tf.Tensor:
    """Appends each episode of `lists` to the one that `ids[indices]` names, in order."""
    spec = ledger.log.spec

    def append(step: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        fields = [
            tf.ensure_shape(
                tf.raw_ops.TensorListStack(
                    input_handle=tf.gather(handles, step),
                    element_shape=tf.constant(shape, tf.int32),
                    element_dtype=field.dtype,
                ),
                [None, *shape],
            )
            for handles, field, shape in zip(lists, spec.specs, spec.shapes)
        ]
        first: Any = begins[step]
        if ledger.by_step_type:
            first |= tf.reduce_any(tf.equal(fields[0][:1], _padding.FIRST))
        episode_id = tf.cond(
            tf.shape(fields[0])[0] > 0,
            lambda: writer.add_sequence(ids[indices[step]], first, completed[step], *fields),
            lambda: ids[indices[step]],
        )
        return step + 1, tf.tensor_scatter_nd_update(ids, [[indices[step]]], [episode_id])

    inside = tf.reduce_all((indices >= 0) & (indices < tf.size(ids)))
    message = "episode_ids_indices must index episode_ids, but are"
    with tf.control_dependencies([_graph.check(inside, message, indices)]):
        return tf.while_loop(
            lambda step, _: step < tf.size(indices),
            append,
            (tf.constant(0), ids),
            parallel_iterations=1,
        )[1]
