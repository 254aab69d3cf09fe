"""The loop as a graph that calls each stage in turn. Read this before the compiled one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext.training._loop.bridge import Bridge
from tfa_ext.training._loop.step import Carry, LoopStep, Tally


class Stages(NamedTuple):
    """A `LoopStep`'s methods, compiled or not."""

    act: Callable[..., Any]
    absorb: Callable[..., Any]
    learn: Callable[..., Any]


def overlaps(bridge: Bridge, step: LoopStep) -> bool:
    """Whether updates are made while workers step."""
    return bridge.steps_elsewhere and step.learner.may_lag


class PlainLoop:
    """A plain object, so that no checkpoint holds its graph.

    Attributes:
      run_until: Maps the step to stop at and a `Carry` to the next `Carry` and a `Tally`.
      description: What XLA compiles, and what keeps it from compiling more.
    """

    def __init__(
        self, bridge: Bridge, step: LoopStep, description: str, stages: Stages | None = None
    ) -> None:
        self.stages = stages
        act, absorb, learn = stages or (step.act, step.absorb, step.learn)

        def in_turn(carry: Carry, tally: Tally) -> tuple[Carry, Tally]:
            action = act(carry, tally.steps)
            time_step = bridge.step(action.action)

            def advance() -> tuple[Carry, Tally]:
                after, counted = absorb(carry, tally, action, time_step)
                return after, learn(counted, time_step)

            fault = bridge.fault(time_step)
            if fault is None:
                return advance()
            return tf.cond(
                tf.equal(fault, 0), advance, lambda: (carry, tally._replace(fault=fault))
            )

        def overlapped(carry: Carry, tally: Tally) -> tuple[Carry, Tally]:
            # Always before the updates that are due, so that no result depends on timing.
            action = act(carry, tally.steps)

            def learn_if_due() -> Tally:
                # `learn` would ask too, but only after XLA has been handed all its variables.
                due = step.learner.is_due(tally.steps, step.updates.read_value())
                return tf.cond(due, lambda: learn(tally, carry.time_step), lambda: tally)

            time_step, learned = bridge.step_beside(action.action, learn_if_due)
            return absorb(carry, learned, action, time_step)

        def run_until(stop: tf.Tensor, carry: Carry) -> tuple[Carry, Tally]:
            step.seed_graph()
            body = overlapped if overlaps(bridge, step) else in_turn
            start = carry, step.first_tally()
            return tf.while_loop(lambda _, t: t.goes_on(stop), body, start, parallel_iterations=1)

        self.run_until = tf.function(run_until, autograph=False)
        self.description = description
