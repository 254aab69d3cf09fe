"""Each run's own random numbers, so that two runs in one process leave each other alone.

Setting TensorFlow's global seed rewinds every random op of every graph. So a run seeds its own
graphs, and sets the global seed only when no other run is open.
"""

import contextlib
import itertools
import random
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

NETWORKS, TRAINING, EVALUATION, TEST, PARTS, SELF_PLAY = range(6)

_OPEN: "weakref.WeakSet[Randomness]" = weakref.WeakSet()


def derive(*numbers: int) -> int:
    """A seed that is unrelated to that of any other numbers, such as a run, purpose and step."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0] % 2**30)


def seed_graph(seed: int) -> None:
    """Seeds the random ops of the function that is being traced, and of those that it traces."""
    if tf.inside_function():
        tf.random.set_seed(seed)


@contextlib.contextmanager
def apart(seed: int) -> Iterator[None]:
    """Gives an evaluation global generators of its own, so that it does not change training."""
    outer = _swap(_state_of(seed % 2**32))
    try:
        yield
    finally:
        _swap(outer)


class Randomness:
    """The state of Python's and NumPy's global generators, which environments may draw from."""

    def __init__(self, seed: int) -> None:
        self._seed, self._draws = seed, itertools.count()
        if not _OPEN:
            tf.keras.utils.set_random_seed(derive(seed, NETWORKS))
        _OPEN.add(self)
        self.restart(derive(seed, NETWORKS))

    def new_seed(self) -> int:
        return derive(self._seed, PARTS, next(self._draws))

    def restart(self, seed: int) -> None:
        self._state = _state_of(seed)

    def close(self) -> None:
        _OPEN.discard(self)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        outer = _swap(self._state)
        try:
            yield
        finally:
            self._state = _swap(outer)

    @contextlib.contextmanager
    def building(self, purpose: int = NETWORKS) -> Iterator[None]:
        """Also makes the initial values of variables follow the seed."""
        with self.in_use(), tf.variable_creator_scope(self._create):
            # Inside a graph of its own, this seeds Keras without touching the global seed.
            with tf.Graph().as_default():
                tf.keras.utils.set_random_seed(derive(self._seed, purpose))
            yield

    def _create(self, create: Callable[..., Any], **arguments: Any) -> Any:
        initial = arguments.get("initial_value")
        # Keras' own initialisers are stateless. Those of TF-Agents' networks are not.
        is_keras = "keras.src" in type(getattr(initial, "func", None)).__module__
        if callable(initial) and not is_keras:
            seed = self.new_seed()

            @tf.function(autograph=False)
            def seeded() -> Any:
                seed_graph(seed)
                return initial()

            arguments["initial_value"] = lambda: seeded.get_concrete_function()()
        return create(**arguments)


def _state_of(seed: int) -> tuple[Any, Any]:
    return random.Random(int(seed)).getstate(), np.random.RandomState(seed).get_state()


def _swap(state: tuple[Any, Any]) -> tuple[Any, Any]:
    before = random.getstate(), np.random.get_state()
    random.setstate(state[0])
    np.random.set_state(state[1])
    return before
