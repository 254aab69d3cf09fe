"""A dataset whose `next` is cheap in Python. This holds the private names of `tf.data` in use."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops, map_op

from tfa_ext._tf import _graph


def map_on_callers_thread(dataset: tf.data.Dataset, read: Callable[..., Any]) -> tf.data.Dataset:
    return map_op._MapDataset(dataset, read, use_inter_op_parallelism=False)


class QuickDataset(dataset_ops.UnaryUnchangedStructureDataset):
    """The same elements, which must be plain tensors, from an iterator that does not check them."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset, dataset._variant_tensor)

    def __iter__(self) -> Any:
        return _QuickIterator(self) if tf.executing_eagerly() else super().__iter__()

    def prefetch(self, buffer_size: Any, name: str | None = None) -> tf.data.Dataset:
        return QuickDataset(super().prefetch(buffer_size, name))


class _QuickIterator(iterator_ops.OwnedIterator):
    """TensorFlow's own spends longer on each element's shapes and structure than a draw takes."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        self._pack = _graph.packer(dataset.element_spec)
        self._dtypes = [dtype.as_datatype_enum for dtype in self._flat_output_types]

    def __next__(self) -> Any:
        if not tf.executing_eagerly():
            return super().__next__()
        leaves = tf.raw_ops.IteratorGetNext(
            iterator=self._iterator_resource,
            output_types=self._dtypes,
            output_shapes=self._flat_output_shapes,
        )
        return self._pack(iter(leaves))
