"""What a run asks of a loop, and the loop that steps an environment in this process."""

import dataclasses
import re
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext.environments._backends.members import InTurn
from tfa_ext.policies._keyed import keyed_twin
from tfa_ext.training._loop.bridge import bridge_to
from tfa_ext.training._loop.compiled import CompiledLoop, compile_loop
from tfa_ext.training._loop.learners import Learner
from tfa_ext.training._loop.plain import PlainLoop
from tfa_ext.training._loop.progress import Progress, nan_as_error, summarize
from tfa_ext.training._loop.step import Carry, LoopStep, Tally

_SLICE_SECONDS = 1.0
_FIRST_SLICE = 64
_XLA_REFUSED = re.compile("XLA_[CG]PU_JIT|XLA compil|compile-time constant|tf2xla")


class Loop(tf.Module):
    """The counters that a checkpoint holds. Alone, it serves a run that cannot train here."""

    def __init__(self, steps: tf.Variable | None) -> None:
        super().__init__()
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False) if steps is None else steps
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._on_compile: Callable[[], None] | None = None

    @property
    def compiles(self) -> str | None:
        """In words, what XLA compiles and what keeps it from more. `None` before the first run."""
        return None

    @property
    def seconds_in_turn(self) -> float:
        """The time spent on environments that step one after another, and so could be shared."""
        return 0.0

    def run(self, steps: int) -> Progress:
        """Acts, and trains whenever the schedule asks for it.

        Args:
          steps: How many more steps to take, summed over the batch, so it may take up to
            `batch - 1` too many. A step that only resets an environment does not count.

        Returns:
          What happened in those steps.

        Raises:
          FloatingPointError: If the environment or the loss gives NaN or infinity. Any other
            error, the environment's own included, comes out as itself.
        """
        raise NotImplementedError

    def build(self) -> None:
        """Creates the optimisers' variables without training, so that a checkpoint holds them."""

    def _restart_schedule(self) -> None:
        """Counts the updates that are due from now on, after their rate has changed."""


@dataclasses.dataclass
class _Memo:
    """What lasts from one call to the next, out of sight of checkpoints."""

    # Steps in one call of the graph. Ctrl-C is heard only between calls, unless the bridge listens.
    slice: int
    graph: PlainLoop | CompiledLoop | None = None
    carry: Carry | None = None
    has_run: bool = False
    is_built: bool = False
    # The last period in which the learner was refitted.
    refitted: int | None = None


class SteppingLoop(Loop):
    """Calls the loop's graph, and turns what comes back into progress or an error."""

    def __init__(
        self,
        env: PyEnvironment | TFEnvironment,
        policy: TFPolicy,
        learner: Learner,
        steps: tf.Variable | None,
        seed: int | None,
        observe: Callable[[TimeStep], None] | None = None,
        jit_compile: bool = False,
    ) -> None:
        super().__init__(steps)
        bridge = self._bridge = bridge_to(env)
        seed = _graph.pick_seed(seed)
        self._step = LoopStep(keyed_twin(policy), observe, learner, self.steps, self.updates, seed)
        self._jit_compile = jit_compile
        # XLA reaches only the variables of the device that it runs on.
        self._device = _graph.current_device()
        self._memo = _Memo(2**62 if bridge.is_interruptible else _FIRST_SLICE * bridge.batch_size)
        self._rewind = _Rewind()

    @property
    def compiles(self) -> str | None:
        return self._memo.graph.description if self._memo.graph else None

    @property
    def seconds_in_turn(self) -> float:
        batch = self._bridge.batch
        return self._bridge.seconds if batch and isinstance(batch.team, InTurn) else 0.0

    def run(self, steps: int) -> Progress:
        memo, now, before = self._memo, int(self.steps.numpy()), int(self.updates.numpy())
        if self._rewind.has_happened() and isinstance(old := memo.graph, PlainLoop):
            memo.graph = PlainLoop(self._bridge, self._step, old.description, old.stages)
        start, stop, sums = now, now + steps, np.zeros(5)
        with nan_as_error(self.steps):
            while True:
                started, size = time.monotonic(), min(stop - now, memo.slice, self._refit(now))
                tally = self._run_until(now + size)
                if size == memo.slice and time.monotonic() - started < _SLICE_SECONDS / 2:
                    memo.slice *= 2
                sums += (*tally.sums.numpy(), tally.loss.numpy())
                if (now := int(tally.steps.numpy())) >= stop:
                    break
        episodes, returns, lengths, rewards, loss = sums.tolist()
        progress = summarize(episodes, returns, lengths, loss, int(self.updates) - before)
        return progress._replace(mean_reward=rewards / (now - start or np.nan))

    def build(self) -> None:
        if self._memo.is_built:
            return
        if self._jit_compile:
            # Its traces serve the first run too.
            self._graph()
        else:

            @tf.function(autograph=False)
            def learn(steps: tf.Tensor, now: TimeStep) -> tuple[tf.Tensor, tf.Tensor]:
                self._step.seed_graph()
                return self._step.learner.learn(steps, steps, now)

            learn.get_concrete_function(tf.TensorSpec([], tf.int64), self._bridge.batched_spec())
        self._memo.is_built = True

    def _refit(self, now: int) -> int:
        """Refits if that is due, and gives the steps until it is again, whatever the slices."""
        memo, learner = self._memo, self._step.learner
        if (period := learner.refit_period(self._bridge.batch_size)) is None:
            return memo.slice
        if memo.refitted != now // period and learner.refit():
            memo.graph, memo.has_run = None, False
        memo.refitted = now // period
        return period - now % period

    def _restart_schedule(self) -> None:
        self._step.learner.restart_schedule(self.steps, self.updates)

    def _graph(self) -> PlainLoop | CompiledLoop:
        if self._memo.graph is None:
            if self._jit_compile and not tf.config.functions_run_eagerly():
                self._memo.graph = compile_loop(self._bridge, self._step)
            else:
                self._memo.graph = PlainLoop(self._bridge, self._step, "nothing")
        return self._memo.graph

    def _run_until(self, stop: int) -> Tally:
        memo, bridge = self._memo, self._bridge
        carry, memo.carry = (
            memo.carry or self._step.first_carry(bridge.reset(), bridge.batch_size),
            None,
        )
        if self._on_compile and not memo.has_run:
            self._on_compile()
        try:
            with tf.device(self._device):
                carry, tally = bridge.call(
                    self._graph().run_until, tf.constant(stop, tf.int64), carry
                )
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            is_plain = isinstance(memo.graph, PlainLoop) and not memo.graph.stages
            if memo.has_run or is_plain or not _XLA_REFUSED.search(error.message):
                raise
            op = re.search(r"No registered '(\w+)'", error.message)
            why = f"has no kernel for {op[1]}" if op else f"says: {error.message.splitlines()[0]}"
            self._step.learner.compile_updates()
            memo.graph = PlainLoop(bridge, self._step, f"only updates, since XLA {why}")
            return self._run_until(stop)
        memo.has_run = True
        bridge.raise_for(int(tally.fault.numpy()))
        if not np.isfinite(tally.loss):
            raise FloatingPointError
        memo.carry, memo.is_built = carry, True
        return tally


class _Rewind:
    """Notices `tf.random.set_seed`, after which every graph's random ops would start over."""

    def __init__(self) -> None:
        @tf.function(autograph=False)
        def draw() -> tf.Tensor:
            tf.random.set_seed(0)
            return tf.random.uniform([], dtype=tf.float64)

        self._draw, self._first = draw, float(draw())

    def has_happened(self) -> bool:
        return float(self._draw()) == self._first
