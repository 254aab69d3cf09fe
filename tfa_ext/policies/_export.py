"""Any policy as a SavedModel that needs only TensorFlow."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._system import _paths, _stderr, _versions
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.policies._wrapping import with_previous_action

_HOLD_STATE = tf.Variable, tf.saved_model.Asset, tf.saved_model.experimental.TrackableResource


def export(policy: TFPolicy, folder: str | os.PathLike[str]) -> None:
    """Writes a SavedModel with `action`, `get_initial_state` and `with_previous_action`.

    What `PolicySaver` writes by itself loads only beside TensorFlow Probability, for the sake of
    its `distribution`. An export has none.

    Args:
      policy: Any `TFPolicy`, such as `agent.policy`.
      folder: Where to write it.

    Raises:
      ValueError: If `policy` is no `TFPolicy`.
      OSError: If the folder cannot be written to.
    """
    if not isinstance(policy, TFPolicy):
        raise ValueError(f"export takes a TFPolicy, such as agent.policy, not {policy!r}.")
    Exporter(policy).write(Path(folder))


class Exporter:
    """Traces a policy once, and writes it with the weights that it has at each call."""

    def __init__(self, policy: TFPolicy, train_step: tf.Variable | None = None) -> None:
        _versions.check_export()
        with _quiet():
            self._saver = PolicySaver(_Actions(policy), train_step=train_step)
        del self._saver.policy.distribution
        rows = _graph.any_batch(_graph.plain((policy.policy_state_spec, policy.action_spec)))
        overrule = tf.function(
            lambda state, action: with_previous_action(policy, state, action), autograph=False
        )
        overrule.get_concrete_function(*rows)
        self._saver.register_concrete_function("with_previous_action", overrule)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with _quiet():
                self._saver.save(str(_paths.literal(folder)))
        except tf.errors.OpError as error:
            raise OSError(f"Could not export to {folder}: {error.message}.") from error


class _Actions(TFPolicy):
    """Has no distribution to trace."""

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
            clip=False,
            automatic_state_reset=False,
            validate_args=False,
        )
        # A SavedModel needs what holds state. The layers around it would double the time to write.
        parts = tf.train.TrackableView(policy).descendants()
        held = {str(at): part for at, part in enumerate(parts) if isinstance(part, _HOLD_STATE)}
        self._weights, self._held = list(policy.variables()), tf.train.Checkpoint(**held)
        self._policy = lambda: policy
        nest = _graph.plain((policy.time_step_spec, policy.policy_state_spec))
        # PolicySaver would trace the policy anew for each of its forms, and store every copy.
        self._act = tf.function(
            lambda *flat: policy.action(*tf.nest.pack_sequence_as(nest, flat)),
            tf.nest.flatten(_graph.any_batch(nest)),
            autograph=False,
        )

    def _get_initial_state(self, batch_size: types.Int | None) -> Nest:
        return self._policy().get_initial_state(batch_size)

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        return self._act(*tf.nest.flatten((time_step, policy_state)))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """SavedModel warns of renamed inputs and of the missing `distribution`."""
    with _stderr.without_logs(logging.WARNING), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
