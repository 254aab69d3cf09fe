"""Graph code that runs on its caller's thread.

Handing work to a pool's thread costs more than all the ops of a small sample, so datasets draw
with TensorFlow's single-threaded executor. That one runs a `While` in place, but gives a `cond` to
the pool and waits, which deadlocks if the branch then needs the pool too. So a draw branches only
through this module.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfa_ext._tf import _graph, _xla

_tracing = contextvars.ContextVar("tracing_inline", default=False)


def is_tracing() -> bool:
    return _tracing.get()


@contextlib.contextmanager
def tracing(inline: bool = True) -> Iterator[None]:
    """What is traced in here suits the single-threaded executor, or with `False` the default."""
    token = _tracing.set(inline)
    try:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR" if inline else ""):
            yield
    finally:
        _tracing.reset(token)


def when(condition: tf.Tensor, branch: Callable[[], Any], otherwise: Any = False) -> Any:
    """`branch()` if the condition holds, or else `otherwise`, which has the same shape."""
    otherwise = tf.convert_to_tensor(otherwise)
    if is_tracing():
        return _xla.once(condition, branch, otherwise)
    return tf.cond(condition, branch, lambda: otherwise)


def in_pool(body: Callable[..., Any], *signature: tf.TensorSpec) -> Callable[..., Any]:
    """`body` as one node that runs any graph code. It is traced once, for all callers."""
    function = tf.function(
        body, signature or None, autograph=False, experimental_attributes={"_noinline": True}
    )

    @_graph.no_autograph
    def call(*args: Any) -> Any:
        with tracing(False):
            return function(*args)

    return call
