"""Finds the batch inside wrappers."""

from tf_agents.environments import PyEnvironment, PyEnvironmentBaseWrapper, TFEnvironment

from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._wrappers.in_graph import TensorWrapper


def batch_inside(env: PyEnvironment | TFEnvironment) -> Batch | None:
    """`None` for an environment that `load` did not make."""
    while isinstance(env, PyEnvironmentBaseWrapper | TensorWrapper):
        env = env.wrapped_env()
    return env if isinstance(env, Batch) else None
