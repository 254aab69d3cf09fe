"""The `tf.data` pieces from which every buffer builds its datasets."""

from collections.abc import Callable

import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import inline, iterators

PASS_OVERTAKEN = (
    "Rows were overwritten during a deterministic pass. Finish the pass before adding or clearing."
)


def first_of_batch(nest: Nest) -> Nest:
    return tf.nest.map_structure(lambda field: tf.squeeze(field, 0), nest)


def map_dataset(dataset: tf.data.Dataset, read: Callable[..., Nest]) -> tf.data.Dataset:
    """`dataset.map(read)`, with lists turned into tuples: tf.data would stack a list."""
    return dataset.map(_graph.no_autograph(lambda *args: _graph.plain(read(*args), tuple)))


def without_prefetch(dataset: tf.data.Dataset) -> tf.data.Dataset:
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def endless_dataset(draw: Callable[[], Nest]) -> tf.data.Dataset:
    """Calls `draw` for each element. AutoGraph stays on, since `draw` may reach a user's hook."""
    with_tuples = _graph.no_autograph(_graph.plain)

    def element(_: tf.Tensor) -> Nest:
        return with_tuples(draw(), tuple)

    return without_prefetch(tf.data.Dataset.from_tensors(0).repeat().map(element))


def inline_dataset(draw: Callable[[], Nest]) -> tf.data.Dataset:
    """`endless_dataset` for a draw of our own from the first CPU, at a fraction of the cost."""

    @_graph.no_autograph
    def element(_: tf.Tensor) -> Nest:
        with inline.tracing():
            return _graph.plain(draw(), tuple)

    ticks = tf.data.Dataset.from_tensors(0).repeat()
    return iterators.QuickDataset(without_prefetch(iterators.map_on_callers_thread(ticks, element)))


def planned_dataset(plan: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    """A dataset that calls `plan` anew for each iterator, at its first element."""
    return tf.data.Dataset.from_tensors(0).flat_map(_graph.no_autograph(lambda _: plan()))


def sliding_windows(
    dataset: tf.data.Dataset, num_steps: int, shift: int | None, drop_remainder: bool
) -> tf.data.Dataset:
    """Windows over a dataset of single tensors."""
    return dataset.window(num_steps, shift).flat_map(
        _graph.no_autograph(lambda window: window.batch(num_steps, drop_remainder))
    )
