"""`CodedActions` and `PreviousActionRewardWrapper` for environments written in TensorFlow."""

import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf._graph import Nest
from tfa_ext.environments._wrappers import history
from tfa_ext.environments._wrappers.action_code import ActionCode


class TensorWrapper(TFEnvironment):
    def __init__(self, env: TFEnvironment, spec: TimeStep, action_spec: Nest) -> None:
        super().__init__(spec, action_spec, env.batch_size)
        self._env = env

    def wrapped_env(self) -> TFEnvironment:
        return self._env

    def _current_time_step(self) -> TimeStep:
        raise NotImplementedError("The loop keeps the time step itself.")


class CodedActions(TensorWrapper):
    def __init__(self, env: TFEnvironment, code: ActionCode) -> None:
        super().__init__(env, env.time_step_spec(), tensor_spec.from_spec(code.spec))
        self._code = code

    def _reset(self) -> TimeStep:
        return self._env.reset()

    def _step(self, action: Nest) -> TimeStep:
        return self._env.step(self._code.decode(action))


class WithHistory(TensorWrapper):
    def __init__(self, env: TFEnvironment) -> None:
        super().__init__(env, history.spec_of(env), env.action_spec())
        self._blank = history.no_action(env.action_spec())

    def _reset(self) -> TimeStep:
        action = tf.nest.map_structure(lambda blank: blank[None], self._blank)
        return history.extended(self._env.reset(), action, self._blank)

    def _step(self, action: Nest) -> TimeStep:
        return history.extended(self._env.step(action), action, self._blank)
