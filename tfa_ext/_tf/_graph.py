"""Small helpers for code that builds TensorFlow graphs."""

import concurrent.futures
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

import tensorflow as tf

from tfa_ext._tf import _xla

Nest = Any
"""Any structure of tuples, lists and dicts with tensors, arrays or specs as leaves."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def no_autograph(function: _Function) -> _Function:
    """Keeps a caller's AutoGraph out of `function`, which saves seconds of tracing."""
    unconverted = tf.autograph.experimental.do_not_convert(function)

    # Only a trace needs TensorFlow's wrapper, which costs more than a staged add.
    @functools.wraps(unconverted)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (function if tf.executing_eagerly() else unconverted)(*args, **kwargs)

    return cast(_Function, call)


def check(condition: tf.Tensor, *message: Any) -> tf.Operation:
    """One `Assert` op. `tf.debugging.Assert` would wrap it in a costly `cond`."""
    # A GPU cannot hold the message.
    with tf.device("cpu:0"):
        data = [tf.convert_to_tensor(part) for part in message]
        return tf.raw_ops.Assert(condition=condition, data=data, summarize=16)


def of_next_row(values: tf.Tensor) -> tf.Tensor:
    """Shifts the last axis one to the left, and puts 0 at its end."""
    return tf.concat([values[..., 1:], tf.zeros_like(values[..., :1])], -1)


def when(condition: tf.Tensor, action: Callable[[], Any]) -> tf.Tensor:
    """Runs `action`, which is rarely needed, for its side effects."""

    def run() -> tf.Tensor:
        action()
        return tf.constant(True)

    return if_then(condition, run, tf.constant(False))


def if_then(condition: tf.Tensor, branch: Callable[[], Any], otherwise: Any) -> Any:
    """`branch()` if `condition` holds, and else `otherwise`, in the way that costs least."""
    if _xla.is_compiling():
        return _xla.once(condition, branch, otherwise)
    return tf.cond(condition, out_of_line(branch), lambda: otherwise)


def out_of_line(branch: Callable[[], Any]) -> Callable[[], Any]:
    """Makes a `cond` branch one node. The executor visits every node of an untaken branch."""
    return tf.function(branch, autograph=False, experimental_attributes={"_noinline": True})


def cond_in_place(
    condition: tf.Tensor, if_true: Callable[[], Any], if_false: Callable[[], Any], blank: Any
) -> Any:
    """`tf.cond` for XLA, which copies the variables that a branch writes, but not a loop's.

    `blank` has the shapes and dtypes of the branches' results.
    """
    return _xla.once(~condition, if_false, _xla.once(condition, if_true, blank))


def on_host(method: Callable[..., Any], args: Any, dtypes: Any) -> Any:
    """`tf.numpy_function` for a bound method, which does not keep the method's object alive.

    TensorFlow holds every function that it was given until the process ends.
    """
    reference = weakref.WeakMethod(method)

    def call(*values: Any) -> Any:
        alive = reference()
        if alive is None:
            raise ReferenceError("A graph has outlived an object that it calls. Keep a reference.")
        return alive(*values)

    return tf.numpy_function(call, args, dtypes)


def compiled(function: Callable[..., Any], enabled: bool = True) -> Any:
    """`function` as one XLA op, which pays off for some thirty small ops or more."""
    if not enabled or _xla.is_compiling():
        return function
    return tf.function(function, jit_compile=True, autograph=False)


def current_device() -> str:
    """Where the caller's `tf.device`, or else the default, puts a new tensor."""
    with tf.init_scope():
        return tf.identity(0.0).device


def dimension(tensor: tf.Tensor, axis: int) -> Any:
    """The size of an axis: an int where it is known, otherwise a tensor."""
    size = tensor.shape[axis]
    return tf.shape(tensor)[axis] if size is None else size


def dimensions(tensor: tf.Tensor) -> list[Any]:
    return [dimension(tensor, axis) for axis in range(tensor.shape.rank)]


def where(condition: tf.Tensor, if_true: Any, if_false: tf.Tensor) -> tf.Tensor:
    """`tf.where` for a condition that covers only the leading axes of the values."""
    for _ in range(if_false.shape.rank - condition.shape.rank):
        condition = tf.expand_dims(condition, -1)
    return tf.where(condition, tf.cast(if_true, if_false.dtype), if_false)


def plain(nest: Nest, sequence: Callable[[Any], Any] = list) -> Nest:
    """Rebuilds a nest without `tf.Module`'s wrappers, turning its lists into `sequence`."""
    nest = getattr(nest, "__wrapped__", nest)
    if isinstance(nest, Mapping):
        items = {key: plain(value, sequence) for key, value in nest.items()}
        return items if type(nest) is dict else _same_mapping(nest, items)
    if isinstance(nest, list):
        return sequence(plain(value, sequence) for value in nest)
    if isinstance(nest, tuple):
        values = [plain(value, sequence) for value in nest]
        return type(nest)(*values) if hasattr(nest, "_fields") else tuple(values)
    return nest


def any_batch(specs: Nest) -> Nest:
    """With a first axis of any size, and no names: specs that share one cannot be arguments."""
    return tf.nest.map_structure(lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), specs)


def _same_mapping(mapping: Any, items: dict[Any, Any]) -> Any:
    if not hasattr(mapping, "copy"):
        return type(mapping)(items)
    duplicate = mapping.copy()
    duplicate.update(items)
    return duplicate


def packer(nest: Nest) -> Callable[[Iterator[Any]], Nest]:
    """`tf.nest.pack_sequence_as` for one structure and an iterator of leaves, but faster."""
    if not tf.nest.is_nested(nest):
        return next
    if not isinstance(nest, tuple):
        count = len(tf.nest.flatten(nest))
        return lambda leaves: tf.nest.pack_sequence_as(nest, [next(leaves) for _ in range(count)])
    build, members = getattr(nest, "_make", tuple), [packer(member) for member in nest]
    return lambda leaves: build([member(leaves) for member in members])


def field_names(nest: Nest, prefix: str = "") -> list[str]:
    """The path of each leaf, such as `observation.pixels`, in `tf.nest.flatten` order."""
    if not tf.nest.is_nested(nest):
        return [prefix or "value"]
    return [
        name
        for key, child in children(nest).items()
        for name in field_names(child, f"{prefix}.{key}" if prefix else str(key))
    ]


def children(nest: Nest) -> dict[Any, Any]:
    """The direct members of a nest by key, field name or position, in flattening order."""
    if isinstance(nest, Mapping):
        return {key: nest[key] for key in sorted(nest)}
    if hasattr(nest, "__attrs_attrs__"):
        return {field.name: getattr(nest, field.name) for field in nest.__attrs_attrs__}
    return dict(zip(getattr(nest, "_fields", range(len(nest))), nest))


def pick_seed(seed: int | None) -> int:
    """`seed`, or without one a number that follows `tf.random.set_seed`."""
    if seed is not None:
        return seed
    with tf.init_scope():
        return int(tf.random.uniform([], maxval=2**62, dtype=tf.int64))


def local_variable(name: str, value: Any, dtype: tf.DType, shape: Any = None) -> tf.Variable:
    """An untrained variable on the current device, which no strategy mirrors."""
    if not tf.distribute.has_strategy():
        return tf.Variable(value, dtype=dtype, shape=shape, trainable=False, name=name)
    value = tf.identity(tf.convert_to_tensor(value, dtype))

    def create() -> tf.Variable:
        with tf.device(value.device):
            return local_variable(name, value, dtype, shape)

    # A strategy's scope holds for one thread, and has no public way out.
    with concurrent.futures.ThreadPoolExecutor(1) as other_thread:
        return other_thread.submit(create).result()


def created_at_once(create: Callable[..., Any], **arguments: Any) -> Any:
    """Makes an optimiser's variables at once. `tf.function` would, and then trace all again."""
    if tf.is_symbolic_tensor(arguments.get("initial_value")):
        return create(**arguments)
    with tf.init_scope():
        return create(**{**arguments, "experimental_enable_variable_lifting": False})


class RandomStream:
    """Random numbers that repeat under a seed, also under XLA and after a checkpoint."""

    def __init__(self, seed: int | None) -> None:
        self.state = local_variable("random_state", [pick_seed(seed), 0], tf.int64)

    def uniform(self, shape: Any) -> tf.Tensor:
        """Floats in [0, 1)."""
        return tf.raw_ops.StatelessRandomUniformV2(shape=shape, **self._next_block())

    def below(self, limit: tf.Tensor, count: Any) -> tf.Tensor:
        """`count` int64 numbers in [0, limit), or zeros if `limit` is not positive."""
        bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=[count], dtype=tf.int64, **self._next_block()
        )
        return bits % tf.maximum(limit, 1)

    def _next_block(self) -> dict[str, Any]:
        state = tf.bitcast(self.state.assign_add(tf.constant([0, 1], tf.int64)), tf.uint64)
        return {"key": state[:1], "counter": state, "alg": tf.random.Algorithm.PHILOX.value}
