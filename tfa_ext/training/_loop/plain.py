"""The loop as a graph in which each op runs on its own. Read this before the compiled one."""

import tensorflow as tf

from tfa_ext.training._loop.bridge import Bridge
from tfa_ext.training._loop.step import Carry, LoopStep, Tally


class PlainLoop:
    """A plain object, so that no checkpoint holds its graph.

    Attributes:
      run_until: Maps the step to stop at and a `Carry` to the next `Carry` and a `Tally`.
      description: What XLA compiles, and what keeps it from compiling more.
    """

    def __init__(self, bridge: Bridge, step: LoopStep, description: str) -> None:
        def body(carry: Carry, tally: Tally) -> tuple[Carry, Tally]:
            action = step.act(carry, tally.steps)
            time_step = bridge.step(action.action)

            def advance() -> tuple[Carry, Tally]:
                after, counted = step.absorb(carry, tally, action, time_step)
                return after, step.learn(counted, time_step)

            fault = bridge.fault(time_step)
            if fault is None:
                return advance()
            return tf.cond(
                tf.equal(fault, 0), advance, lambda: (carry, tally._replace(fault=fault))
            )

        def run_until(stop: tf.Tensor, carry: Carry) -> tuple[Carry, Tally]:
            step.seed_graph()
            start = carry, step.first_tally()
            return tf.while_loop(lambda _, t: t.goes_on(stop), body, start, parallel_iterations=1)

        self.run_until = tf.function(run_until, autograph=False)
        self.description = description
