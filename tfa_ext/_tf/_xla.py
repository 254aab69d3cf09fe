"""Whether code is being compiled by XLA, and whether a graph may be."""

import contextlib
import contextvars
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

# What XLA refuses, or would compile to something else: it drops checks and ignores seeds.
_OBSTACLES = {
    "calls Python": ("PyFunc", "PyFuncStateless", "EagerPyFunc"),
    "takes a lock": ("MutexLock",),
    "writes summaries": ("WriteSummary", "WriteScalarSummary", "WriteHistogramSummary"),
    "has a shape that depends on the data": ("Where", "Unique", "UniqueV2", "DynamicPartition"),
    "draws from `tf.random`, whose seeds XLA ignores": (
        *("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "RandomShuffle"),
        *("Multinomial", "TruncatedNormal", "ParameterizedTruncatedNormal", "RandomGamma"),
    ),
}
_CHECKS = {"makes checks, which XLA drops": ("Assert", "CheckNumerics", "CheckNumericsV2")}
_SLOW_IN_A_LOOP = {
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
}
_IS_WANTED = contextvars.ContextVar("is_wanted", default=True)


@contextlib.contextmanager
def allowed(is_wanted: bool) -> Iterator[None]:
    """Without `is_wanted`, what is traced inside does not compile any part of itself."""
    token = _IS_WANTED.set(is_wanted)
    try:
        yield
    finally:
        _IS_WANTED.reset(token)


def is_allowed() -> bool:
    """Whether a part that compiles by itself, such as a buffer's draw, may do so."""
    return _IS_WANTED.get() and _works()


@functools.cache
def _works() -> bool:
    """Some devices' plug-ins have no XLA."""
    with tf.init_scope():
        trial = tf.function(lambda value: value + 1, jit_compile=True, autograph=False)
        try:
            trial.get_concrete_function(tf.TensorSpec([]))(tf.constant(0.0))
        except tf.errors.OpError:
            return False
    return True


def is_compiling() -> bool:
    """Whether the caller is traced for XLA, and so must keep its shapes fixed."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def is_compiling_for_cpu() -> bool:
    return is_compiling() and _is_for_cpu()


def _is_for_cpu() -> bool:
    return not tf.config.list_logical_devices("GPU")


def obstacle(function: Any, keep_checks: bool = True) -> str | None:
    """Why a concrete function must not be compiled, as the end of a sentence, or `None`."""
    found = _kinds_of_op(function)
    obstacles = _OBSTACLES | (_CHECKS if keep_checks else {})
    return next((why for why, kinds in obstacles.items() if found.intersection(kinds)), None)


def warn_of_slow_convolutions(update: Any) -> None:
    """For a concrete function that XLA will compile inside a loop."""
    if _is_for_cpu() and _kinds_of_op(update) & _SLOW_IN_A_LOOP:
        warnings.warn(
            "A network has a convolution that XLA trains slowly on a CPU. Use "
            "tfa_ext.networks.Conv2D, without groups or dilation, in place of Keras' Conv2D: it "
            "has the same weights, and is several times as fast. For any other convolution, see "
            "whether xla=False (--noxla) is faster.",
            stacklevel=2,
        )


def _kinds_of_op(function: Any) -> set[str]:
    graph = function.graph.as_graph_def()
    bodies = [graph.node, *(inner.node_def for inner in graph.library.function)]
    return {node.op for body in bodies for node in body}


def spans_devices(*functions: Any) -> bool:
    """Whether concrete functions have variables on several devices, which XLA cannot reach."""
    return len({variable.device for function in functions for variable in function.variables}) > 1


def once(condition: tf.Tensor, branch: Callable[[], Any], otherwise: Any) -> Any:
    """`branch()` if `condition` holds, and else `otherwise`, whose structure and shapes it has.

    It is a loop, since XLA copies the variables that a `cond` writes, but not those of a loop.
    """
    blank = tf.nest.map_structure(tf.convert_to_tensor, tf.nest.flatten(otherwise))

    def body(*_: Any) -> Any:
        results = zip(tf.nest.flatten(branch()), blank, strict=True)
        return tf.constant(False), [tf.ensure_shape(part, like.shape) for part, like in results]

    _, parts = tf.while_loop(lambda pending, _: pending, body, (condition, blank))
    return tf.nest.pack_sequence_as(otherwise, parts)


def apart(action: Callable[[], Any], like: Any = ()) -> Any:
    """`action()`, whose result has the shapes of `like`, and no gradient.

    On a CPU, LLVM's time grows with the square of a function's size. A loop's body gets a function
    of its own, so there this is a loop of one turn.
    """
    # Replicas cannot exchange values inside a loop.
    if not is_compiling_for_cpu() or tf.distribute.has_strategy():
        return action()
    blank = tf.nest.map_structure(tf.zeros_like, like)
    return tf.nest.map_structure(tf.stop_gradient, once(tf.constant(True), action, blank))
