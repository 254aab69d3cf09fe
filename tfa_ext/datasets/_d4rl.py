"""Episodes from D4RL's flat arrays."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._tf._graph import Nest
from tfa_ext.datasets import _arrays
from tfa_ext.replay_buffers._core import episodes as whole

_KEYS = ("observations", "actions", "rewards", "terminals")
_ROWS_AT_ONCE = 4096


def from_d4rl(
    arrays: Mapping[str, Any], *, last_reward: _arrays.LastReward = None
) -> Iterator[Trajectory]:
    """Cuts D4RL's flat arrays into episodes.

    An episode ends at `terminals`, at `timeouts`, and where `next_observations` differs from the
    following row's observation. One that was not terminated loses its last step if there are no
    `next_observations`, or if at every end they hold the next episode's first.

    Args:
      arrays: `observations`, `actions`, `rewards` and `terminals`, each `[N, ...]`, and if they
        exist `timeouts` and `next_observations`. An open HDF5 file will do.
      last_reward: For a reward on a step whose outcome is unknown: `'keep'` takes that step as
        a true end, and `'drop'` leaves it out. By default it is left out, but the data is refused
        where such rewards are far larger than the others, or of another sign.

    Returns:
      An iterator of episodes.

    Raises:
      ValueError: If an array is missing or has another length, if nothing shows where time limits
        ended episodes, or if `last_reward` is needed.
    """
    _arrays.check_choice(last_reward)
    _arrays.require(arrays, _KEYS, "D4RL's arrays")
    names = [name for name in (*_KEYS, "timeouts", "next_observations") if name in arrays]
    data = {name: _arrays.nested(arrays[name], lazily=True) for name in names}
    steps = len(data["rewards"])
    for name, values in data.items():
        _arrays.length(values, name, (steps,))
    terminals = _arrays.flags(data["terminals"], "terminals", steps)
    ends, has_finals = _ends(data, terminals)
    if not has_finals:
        rewards = np.asarray(data["rewards"], np.float32).reshape(steps, -1)[:, 0]
        lost = ends & ~terminals
        if last_reward is None and whole.stands_out(rewards[lost], rewards[~lost]):
            _arrays.refuse_losing("These arrays pay on their `timeouts` rows")
        terminals |= lost & (rewards != 0) & (last_reward == "keep")

    def part(name: str, start: int, stop: int) -> Nest:
        return tf.nest.map_structure(lambda leaf: leaf[start:stop], data[name])

    def cut(start: int, stop: int) -> Trajectory | None:
        observations = part("observations", start, stop)
        if has_finals:
            observations = tf.nest.map_structure(
                lambda rows, final: np.concatenate(
                    [rows, final], dtype=rows.dtype, casting="same_kind"
                ),
                observations,
                part("next_observations", stop - 1, stop),
            )
        rest = part("actions", start, stop), part("rewards", start, stop), terminals[stop - 1]
        return _arrays.from_steps(observations, *rest)

    return filter(None, itertools.starmap(cut, itertools.pairwise([0, *np.flatnonzero(ends) + 1])))


def _ends(data: Mapping[str, Nest], terminals: np.ndarray) -> tuple[np.ndarray, bool]:
    """The rows that end episodes, and whether `next_observations` has final observations."""
    marked = terminals | _arrays.flags(data.get("timeouts", terminals), "timeouts", len(terminals))
    has_finals, jumps = "next_observations" in data, np.zeros_like(marked)
    if has_finals:
        jumps = _jumps(data["observations"], data["next_observations"], len(marked))
        limits = marked & ~terminals
        # Observations that were only shifted by a row go straight on into the next episode.
        telling = (limits if limits[:-1].any() else marked)[:-1]
        has_finals = not telling.any() or bool(jumps[:-1][telling].any())
    if "timeouts" not in data and not jumps.any():
        raise ValueError(
            "These arrays have neither `timeouts` nor `next_observations` that differ from the "
            "following observations, so nothing shows where a time limit ended an episode. Give "
            "`timeouts`, all False if none did."
        )
    ends = marked | jumps
    ends[-1:] = True
    return ends, has_finals


def _jumps(observations: Nest, following: Nest, steps: int) -> np.ndarray:
    """The rows whose next observation is not that of the row after them, rounding aside."""
    jumps = np.zeros(steps, bool)
    for now, then in zip(tf.nest.flatten(observations), tf.nest.flatten(following)):
        floats = [dtype for dtype in (now.dtype, then.dtype) if dtype.kind == "f"]
        # Either may have passed through float32 on its way into a wider array.
        rounding = np.finfo(min([np.dtype(np.float32), *floats], key=lambda dtype: dtype.itemsize))
        for start in range(0, steps - 1, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, steps - 1)
            pair = now[start + 1 : stop + 1], then[start:stop]
            same = _alike(*pair, float(rounding.eps)) if floats else pair[0] == pair[1]
            jumps[start:stop] |= ~same.reshape(stop - start, -1).all(axis=1)
    return jumps


def _alike(first: np.ndarray, second: np.ndarray, precision: float) -> np.ndarray:
    """Where two floats are equal, or one is the other as it was saved with fewer digits."""
    alike = np.isclose(first, second, precision, 0, True)
    pairs = np.array([first[~alike], second[~alike]], float)
    gaps, sizes = np.abs(pairs[0] - pairs[1]), np.abs(pairs).max(axis=0)
    is_rounded = np.zeros(len(gaps), bool)
    for decimals in range(-6, 16):
        is_round = np.isclose(pairs.round(decimals), pairs, precision, 0).any(axis=0)
        is_near = gaps <= 0.5 * 10.0**-decimals + precision * sizes
        # Only large numbers lose all their decimals, to a limit on significant digits.
        is_rounded |= is_round & is_near & ((decimals > 0) | (gaps < 1e-5 * sizes))
    alike[~alike] = is_rounded
    return alike
