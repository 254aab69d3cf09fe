"""Episodes from plain arrays, and from the layouts of D4RL, RLDS and the stock buffers."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.replay_buffers import episodic_replay_buffer, tf_uniform_replay_buffer
from tf_agents.trajectories import Trajectory

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import episodes as whole
from tfa_ext.shapes._padding import FIRST, LAST, MID

_D4RL_KEYS = ("observations", "actions", "rewards", "terminals")
_RLDS_KEYS = ("observation", "action", "reward", "is_terminal")


def episode(observations: Nest, actions: Nest, rewards: Any, *, terminated: bool) -> Trajectory:
    """Builds one episode of N steps from plain arrays.

    Args:
      observations: `[N + 1, ...]`, or dicts and tuples of such arrays. A list counts as one array.
        With only N, an episode that was not terminated loses its last step, whose outcome is
        unknown. So nothing ever bootstraps from an invented observation.
      actions: `[N, ...]`, nested in the same way.
      rewards: `[N]`. They become float32.
      terminated: Whether the episode came to a true end, and not to a time limit or a cut.

    Returns:
      A `[N + 1, ...]` trajectory of NumPy arrays. Its boundary row repeats the last action.

    Raises:
      ValueError: If the lengths do not agree, or there is no step.
    """
    if np.ndim(terminated):
        raise ValueError("terminated must be one bool: whether the last step was a true end.")
    built = from_steps(observations, actions, rewards, terminated)
    if built is None:
        raise ValueError("This episode holds no step with a known outcome. Leave it out.")
    return built


def from_steps(
    observations: Nest, actions: Nest, rewards: Any, terminated: Any, discounts: Any = 1.0
) -> Trajectory | None:
    """As `episode`, but `None` where no step has a known outcome."""
    rewards = np.asarray(rewards, np.float32)
    if rewards.shape[1:] not in ((), (1,)) or not rewards.ndim:
        raise ValueError(f"`rewards` has shape {rewards.shape}, but must hold one number a step.")
    steps = len(rewards)
    observations, actions = _arrays(observations), _arrays(actions)
    _length(actions, "actions", (steps,))
    has_final = _length(observations, "observations", (steps + 1, steps)) > steps
    if steps < (1 if has_final or terminated else 2):
        return None
    step_type = np.full(steps + 2, MID, np.int32)
    step_type[[0, -1]], step_type[-2] = FIRST, LAST
    reward, discount = np.zeros(steps + 1, np.float32), np.ones(steps + 1, np.float32)
    reward[:-1], discount[:-1] = rewards.reshape(-1), discounts
    discount[-2] *= not terminated
    rows = steps + has_final
    if has_final:
        actions = tf.nest.map_structure(lambda leaf: np.concatenate([leaf, leaf[-1:]]), actions)
    outcomes = step_type[1 : rows + 1].copy(), reward[:rows], discount[:rows]
    return whole.closed(Trajectory(step_type[:rows], observations, actions, (), *outcomes))


def from_d4rl(arrays: Mapping[str, Any]) -> Iterator[Trajectory]:
    """Cuts D4RL's flat arrays into episodes.

    An episode ends at `terminals`, at `timeouts`, and where `next_observations` differs from the
    following row's observation. One that was not terminated loses its last step if there are no
    `next_observations`, or if at every time limit they hold the next episode's first.

    Args:
      arrays: `observations`, `actions`, `rewards` and `terminals`, each `[N, ...]`, and if they
        exist `timeouts` and `next_observations`. An open HDF5 file will do.

    Returns:
      An iterator of episodes.

    Raises:
      ValueError: If an array is missing or has another length, or if there is neither `timeouts`
        nor `next_observations`, without which episodes would run together.
    """
    _require(arrays, _D4RL_KEYS, "D4RL's arrays")
    if "timeouts" not in arrays and "next_observations" not in arrays:
        raise ValueError(
            "These arrays have neither `timeouts` nor `next_observations`, so nothing shows where "
            "a time limit ended an episode. If none did, give `timeouts` that are all False."
        )
    names = [name for name in (*_D4RL_KEYS, "timeouts", "next_observations") if name in arrays]
    data = {name: _arrays(arrays[name], lazily=True) for name in names}
    steps = len(data["rewards"])
    for name, values in data.items():
        _length(values, name, (steps,))
    terminals = np.asarray(data["terminals"], bool).reshape(steps)
    ends = terminals | np.asarray(data.get("timeouts", terminals), bool).reshape(steps)
    if "next_observations" in data:
        jumps = _jumps(data["observations"], data["next_observations"], steps)
        limits = (ends & ~terminals)[:-1]
        if limits.any() and not jumps[:-1][limits].any():
            # They are only the observations shifted by a row, and so hold no final one.
            del data["next_observations"]
        ends |= jumps
    ends[-1:] = True

    def part(name: str, start: int, stop: int) -> Nest:
        return tf.nest.map_structure(lambda leaf: leaf[start:stop], data[name])

    def cut(start: int, stop: int) -> Trajectory | None:
        observations = part("observations", start, stop)
        if "next_observations" in data:
            final = part("next_observations", stop - 1, stop)
            observations = tf.nest.map_structure(
                lambda *two: np.concatenate(two), observations, final
            )
        rest = part("actions", start, stop), part("rewards", start, stop), terminals[stop - 1]
        return from_steps(observations, *rest)

    return filter(None, itertools.starmap(cut, itertools.pairwise([0, *np.flatnonzero(ends) + 1])))


def from_rlds(episodes: Iterable[Mapping[str, Any]]) -> Iterator[Trajectory]:
    """Converts RLDS's episodes of steps.

    As RLDS defines it, an episode's last step holds the final observation, and its action and
    reward mean nothing. Its `is_terminal` tells a true end from a time limit.

    Args:
      episodes: Dicts whose `steps` are an iterable of dicts, such as a `tf.data.Dataset`, or one
        dict of `[T, ...]` arrays. A step has `observation`, `action`, `reward` and `is_terminal`,
        and may have a `discount`.

    Returns:
      An iterator of episodes. Those of a single step hold no transition, and are left out.

    Raises:
      ValueError: If a field is missing.
    """
    for number, each in enumerate(episodes):
        _require(each, ["steps"], f"Episode {number}")
        steps = each["steps"]
        if not isinstance(steps, Mapping):
            steps = _stacked(list(steps), number)
        if not steps:
            continue
        _require(steps, _RLDS_KEYS, f"Episode {number}'s steps")
        taken = {name: steps[name] for name in ("action", "reward", "discount") if name in steps}
        taken = tf.nest.map_structure(lambda leaf: leaf[:-1], _arrays(taken))
        built = from_steps(
            steps["observation"],
            taken["action"],
            taken["reward"],
            np.any(np.asarray(steps["is_terminal"])[-1:]),
            taken.get("discount", 1.0),
        )
        if built is not None:
            yield built


def from_buffer(buffer: Any) -> Iterator[Trajectory]:
    """Reads the whole episodes of one of TF-Agents' own buffers, oldest first.

    Those that are still running, or whose first rows have been overwritten, are left out.

    Args:
      buffer: A stock `TFUniformReplayBuffer`, which is copied once, or a stock episodic buffer.
        Ours are taken too.

    Returns:
      An iterator of episodes, with their `policy_info`.

    Raises:
      TypeError: If it is another kind of buffer, or does not hold trajectories.
    """
    if not isinstance(getattr(buffer, "data_spec", None), Trajectory):
        raise TypeError(f"This {type(buffer).__name__} is no buffer with a Trajectory spec.")
    if hasattr(buffer, "episodes"):
        return buffer.episodes()
    if isinstance(buffer, tf_uniform_replay_buffer.TFUniformReplayBuffer):
        return _from_lanes(tf.nest.map_structure(np.asarray, buffer.gather_all()))
    stock = episodic_replay_buffer
    if isinstance(buffer, stock.EpisodicReplayBuffer | stock.StatefulEpisodicReplayBuffer):
        return _from_stock_episodes(buffer.as_dataset(single_deterministic_pass=True))
    raise TypeError(f"A {type(buffer).__name__} is neither a uniform nor an episodic buffer.")


def _from_lanes(rows: Trajectory) -> Iterator[Trajectory]:
    found = [
        (start, lane, stop)
        for lane, types in enumerate(zip(rows.step_type, rows.next_step_type))
        for start, stop in zip(*whole.spans(*types))
    ]
    for start, lane, stop in sorted(found):
        own = [field[lane, start:stop] for field in tf.nest.flatten(rows)]
        yield from whole.split(tf.nest.pack_sequence_as(rows, own), [stop - start])


def _from_stock_episodes(dataset: tf.data.Dataset) -> Iterator[Trajectory]:
    for rows in dataset.as_numpy_iterator():
        # Stock completes an episode a row early, so its boundary row may still be missing.
        if len(rows.step_type) and rows.step_type[0] == FIRST and LAST in rows.next_step_type:
            yield from whole.split(rows, [len(rows.step_type)])


def _arrays(nest: Nest, lazily: bool = False) -> Nest:
    """Dicts and tuples are structure, and anything else is one array."""
    if isinstance(nest, Mapping):
        return {key: _arrays(value, lazily) for key, value in nest.items()}
    if isinstance(nest, tuple):
        members = [_arrays(value, lazily) for value in nest]
        return type(nest)(*members) if hasattr(nest, "_fields") else tuple(members)
    if lazily and isinstance(getattr(nest, "dtype", None), np.dtype):
        return nest
    if isinstance(nest, list) and nest and isinstance(nest[0], Mapping):
        return _arrays(tf.nest.map_structure(lambda *steps: np.stack(steps), *nest))
    array = np.asarray(nest)
    return array.astype(object) if array.dtype.kind in "US" else array


def _stacked(steps: list[Any], number: int) -> dict[str, Any]:
    for step in steps:
        _require(step, _RLDS_KEYS, f"Episode {number}'s steps")
    names = [name for name in (*_RLDS_KEYS, "discount") if steps and name in steps[0]]
    return (
        _arrays([{name: _arrays(step[name]) for name in names} for step in steps]) if steps else {}
    )


def _length(nest: Nest, name: str, allowed: tuple[int, ...]) -> int:
    """The rows that all fields have."""
    for field, leaf in zip(_graph.field_names(nest, name), tf.nest.flatten(nest)):
        if not leaf.shape or leaf.shape[0] not in allowed:
            raise ValueError(
                f"`{field}` has shape {leaf.shape}, but must have "
                f"{' or '.join(map(str, allowed))} rows to go with the other fields."
            )
        allowed = (leaf.shape[0],)
    return allowed[0]


def _jumps(observations: Nest, following: Nest, steps: int, block: int = 4096) -> np.ndarray:
    """The rows whose next observation is not that of the row after them."""
    jumps = np.zeros(steps, bool)
    for now, then in zip(tf.nest.flatten(observations), tf.nest.flatten(following)):
        for start in range(0, steps - 1, block):
            stop = min(start + block, steps - 1)
            differs = now[start + 1 : stop + 1] != then[start:stop]
            jumps[start:stop] |= differs.reshape(stop - start, -1).any(axis=1)
    return jumps


def _require(fields: Any, names: Iterable[str], owner: str) -> None:
    present = list(fields) if isinstance(fields, Mapping) else []
    if missing := [name for name in names if name not in present]:
        raise ValueError(f"{owner}: `{missing[0]}` is missing. The fields are {present}.")
