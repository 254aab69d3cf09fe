"""The compiled loop. A turn is all that lies between two steps of the environment.

A call into XLA costs some microseconds for each tensor and variable that it takes or gives, which
for a small network is more than its arithmetic. So a turn is one call, its state travels as a few
flat tensors, and an update that is rare has a call of its own, with the optimiser's variables.
"""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.trajectories import PolicyStep, TimeStep

from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.training._loop.bridge import Bridge
from tfa_ext.training._loop.plain import PlainLoop, Stages, overlaps
from tfa_ext.training._loop.step import Carry, LoopStep, Tally

_RARE_PERIOD = 2
# XLA joins tensors element by element, which from here on costs more than passing one alone.
_MOST_JOINED = 1024


class _State(NamedTuple):
    carry: Carry
    tally: Tally
    action: PolicyStep
    stop: tf.Tensor
    # Whether the environment is to take `action`, whose result the next turn absorbs.
    has_acted: tf.Tensor


def compile_loop(bridge: Bridge, step: LoopStep) -> "CompiledLoop | PlainLoop":
    """Decides from the parts' graphs what XLA compiles. It would silently drop checks and seeds."""

    def trace(stage: Any, *arguments: Any) -> Any:
        def seeded(*values: Any) -> Any:
            # A function of the user's that is first traced here may end up in the plain loop.
            step.seed_graph()
            with tf.variable_creator_scope(_graph.created_at_once):
                return stage(*values)

        return _graph.compiled(seeded).get_concrete_function(*arguments)

    def act(carry: Carry, steps: tf.Tensor) -> PolicyStep:
        action = step.act(carry, steps)
        for part in tf.nest.flatten(action):
            if part.shape.rank:
                part.set_shape([bridge.batch_size, *part.shape[1:]])
        return action

    carry = step.first_carry(bridge.batched_spec(), bridge.batch_size)
    carry, tally = _specs_of((carry, step.first_tally()))
    acting, learning = trace(act, carry, tally.steps), trace(step.learn, tally, carry.time_step)
    if why := _xla.obstacle(learning, keep_checks=False):
        return PlainLoop(bridge, step, f"nothing, since an update {why}")
    _xla.warn_of_slow_convolutions(learning)

    def updates_alone(why: str) -> PlainLoop:
        step.learner.compile_updates()
        return PlainLoop(bridge, step, f"only updates, since {why}")

    if why := _xla.obstacle(acting):
        return updates_alone(f"the collect policy {why}")
    action = _specs_of(acting.structured_outputs)
    if not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(action)):
        return updates_alone("the collect policy gives a shape that is not fixed")
    absorbing = trace(step.absorb, carry, tally, action, carry.time_step)
    if why := _xla.obstacle(absorbing):
        return updates_alone(f"an add to the buffer {why}")
    if _xla.spans_devices(acting, absorbing, learning):
        return updates_alone("the loop has variables on several devices")
    if overlaps(bridge, step):
        stages = Stages(acting, absorbing, learning)
        return PlainLoop(bridge, step, "all but the environment, which workers step", stages)
    return CompiledLoop(bridge, step, acting, absorbing, learning)


class CompiledLoop:
    """The first turn only acts, and the last only absorbs. So a turn is compiled once.

    It has the attributes of a `PlainLoop`.
    """

    def __init__(self, bridge: Bridge, step: LoopStep, act: Any, absorb: Any, learn: Any) -> None:
        """The last three are `step`'s methods as concrete functions."""
        self._bridge, self._step = bridge, step
        self._act, self._absorb, self._learn = act, absorb, learn
        self._action_spec = _specs_of(act.structured_outputs)
        why = bridge.obstacle(self._action_spec.action, act)

        def run_until(stop: tf.Tensor, carry: Carry) -> tuple[Carry, Tally]:
            step.seed_graph()
            return (self._run_around_environment if why else self._run_compiled)(stop, carry)

        self.run_until = tf.function(run_until, autograph=False, jit_compile=None if why else True)
        self.description = f"all but the environment, which {why}" if why else "the whole loop"

    def _run_compiled(self, stop: tf.Tensor, carry: Carry) -> tuple[Carry, Tally]:
        """For a caller that XLA compiles, environment included."""

        def body(_: tf.Tensor, state: _State, time_step: TimeStep) -> Any:
            state, _ = self._turn(state, time_step, learns=True)
            time_step = self._bridge.step_if(state.has_acted, state.action.action, time_step)
            return state.has_acted, state, time_step

        return _until_done(body, self._opening(stop, carry), carry.time_step)[0][:2]

    def _run_around_environment(self, stop: tf.Tensor, carry: Carry) -> tuple[Carry, Tally]:
        is_rare = self._step.learner.period(self._bridge.batch_size) >= _RARE_PERIOD
        opening = self._opening(stop, carry)

        @_graph.compiled
        def turn(flat: Any, time_step: TimeStep) -> Any:
            state, due = self._turn(_unflattened(flat, opening), time_step, learns=not is_rare)
            return _flattened(state), state.has_acted, state.action.action, due

        @_graph.compiled
        def learn(flat: Any) -> Any:
            state = _unflattened(flat, opening)
            return _flattened(state._replace(tally=self._learn(state.tally, state.carry.time_step)))

        def advance(_: tf.Tensor, flat: Any, time_step: TimeStep, __: tf.Tensor) -> Any:
            flat, has_acted, action, due = turn(flat, time_step)
            return has_acted, flat, self._bridge.step_if(has_acted, action, time_step), due

        def steps_and_update(_: tf.Tensor, flat: Any, time_step: TimeStep) -> Any:
            # Two loops, since a branch would route every variable on every step.
            flat, time_step, due = _until_done(advance, flat, time_step, False)
            return due, learn(flat), time_step

        start = _flattened(opening), carry.time_step
        if is_rare:
            return _unflattened(_until_done(steps_and_update, *start)[0], opening)[:2]
        return _unflattened(_until_done(advance, *start, False)[0], opening)[:2]

    def _opening(self, stop: tf.Tensor, carry: Carry) -> _State:
        blank = tf.nest.map_structure(lambda s: tf.zeros(s.shape, s.dtype), self._action_spec)
        return _State(carry, self._step.first_tally(), blank, stop, tf.constant(False))

    def _turn(self, state: _State, time_step: TimeStep, learns: bool) -> tuple[_State, tf.Tensor]:
        """Unless it `learns`, it does not act while an update is due, and says so."""
        tally, step = state.tally, self._step
        if (fault := self._bridge.fault(time_step)) is not None:
            tally = tally._replace(fault=fault)

        def advance() -> tuple[Carry, Tally, tf.Tensor]:
            carry, counted = self._absorb(state.carry, tally, state.action, time_step)
            if learns:
                return carry, self._learn(counted, time_step), tf.constant(False)
            return carry, counted, step.learner.is_due(counted.steps, step.updates.read_value())

        has_news = state.has_acted & tf.equal(tally.fault, 0)
        now, total, due = _xla.once(has_news, advance, (state.carry, tally, False))
        acts = total.goes_on(state.stop) & ~due
        action = _xla.once(acts, lambda: self._act(now, total.steps), state.action)
        return _State(now, total, action, state.stop, acts), due


def _until_done(body: Any, *start: Any) -> Any:
    """Calls `body` at least once. Its first argument and result say whether to go on."""
    return tf.while_loop(lambda goes_on, *_: goes_on, body, (True, *start), parallel_iterations=1)[
        1:
    ]


def _flattened(nest: Nest) -> dict[str, tf.Tensor]:
    """One vector for each dtype's small tensors, and one for each large tensor."""
    parts: dict[str, list[tf.Tensor]] = {}
    for place, leaf in enumerate(tf.nest.flatten(nest)):
        parts.setdefault(_vector_of(place, leaf), []).append(tf.reshape(leaf, [-1]))
    return {name: tf.concat(leaves, 0) for name, leaves in parts.items()}


def _unflattened(flat: dict[str, tf.Tensor], like: Nest) -> Nest:
    used, leaves = dict.fromkeys(flat, 0), []
    for place, leaf in enumerate(tf.nest.flatten(like)):
        start = used[name := _vector_of(place, leaf)]
        used[name] += leaf.shape.num_elements()
        leaves.append(tf.reshape(flat[name][start : used[name]], leaf.shape))
    return tf.nest.pack_sequence_as(like, leaves)


def _vector_of(place: int, leaf: tf.Tensor) -> str:
    return leaf.dtype.name if leaf.shape.num_elements() <= _MOST_JOINED else str(place)


def _specs_of(nest: Any) -> Any:
    return tf.nest.map_structure(lambda part: tf.TensorSpec(part.shape, part.dtype), nest)
