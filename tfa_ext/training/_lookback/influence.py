"""How much each step of an episode moved each later decision."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep

from tfa_ext.training._lookback.copies import Copies

_MOST_SPANS = 128
_MOST_DONORS = 6


def influence(
    copies: Copies, steps: Sequence[Sequence[TimeStep]], lengths: np.ndarray, episode: int
) -> np.ndarray:
    """`[decisions, steps]`: the change in an action when a step shows another episode's instead.

    That is the share of integers that differ, and the mean distance of floats. A long episode is
    swapped in spans of several steps, and its decisions keep the largest change of each span.
    `steps` has, for each episode, the time steps of the batch in which it was played.
    """
    length = int(lengths[episode])
    span = -(-length // _MOST_SPANS)
    spans = -(-length // span)
    donors = np.array([other for other in range(len(lengths)) if other != episode][:_MOST_DONORS])
    moved = np.zeros((spans, spans))
    # The true past, and then one for each donor in each span so far.
    state = copies.initial(1)
    for now in range(length):
        if not now % span:
            state = [tf.concat([part, tf.repeat(part[:1], len(donors), 0)], 0) for part in state]
        begun = now // span + 1

        def rows(*column: np.ndarray, begun: int = begun) -> np.ndarray:
            own, *others = column
            lent = [field[donor] for field, donor in zip(others, donors)]
            return np.stack([*[own[episode]] * (1 + (begun - 1) * len(donors)), *lent])

        lending = [steps[donor][now % lengths[donor]] for donor in donors]
        shown = tf.nest.map_structure(rows, steps[episode][now], *lending)
        shown = shown._replace(step_type=np.full_like(shown.step_type, shown.step_type[0]))
        actions, state = copies.act(shown, state, 1)
        changes = np.concatenate([_change(part.numpy()) for part in tf.nest.flatten(actions)], 1)
        latest = moved[begun - 1, :begun]
        np.maximum(latest, changes.reshape(begun, -1).mean(axis=1), out=latest)
    return moved


def _change(actions: np.ndarray) -> np.ndarray:
    true, others = np.split(actions.reshape(len(actions), -1), [1])
    return np.abs(others - true) if actions.dtype.kind == "f" else (others != true).astype(float)
