"""Plain arrays, D4RL, RLDS and the stock buffers."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.replay_buffers import episodic_replay_buffer, tf_uniform_replay_buffer

from tests import rows as R
from tfa_ext import datasets

pytestmark = pytest.mark.quick


def transitions(episodes):
    """For each episode, every (observation, action, reward, what it bootstraps from)."""
    found = []
    for each in episodes:
        steps = len(each.reward) - 1
        assert each.step_type.tolist() == [R.FIRST] + [R.MID] * (steps - 1) + [R.LAST]
        assert each.next_step_type.tolist() == [*each.step_type[1:], R.FIRST]
        assert (each.reward[-1], each.discount[-1]) == (0, 1)
        following = [seen if on else None for seen, on in zip(each.observation[1:], each.discount)]
        found.append(list(zip(each.observation, each.action, each.reward, following)))
    return found


@pytest.mark.parametrize(
    ("observations", "terminated", "last"),
    [
        ([1, 2, 3], True, [(2, 8, 6, None)]),
        ([1, 2, 3], False, [(2, 8, 6, 3)]),
        ([1, 2], True, [(2, 8, 6, None)]),
        ([1, 2], False, []),
    ],
)
def test_nothing_bootstraps_from_an_invented_observation(observations, terminated, last):
    episode = datasets.episode(observations, [7, 8], [5, 6], terminated=terminated)
    assert transitions([episode]) == [[(1, 7, 5, 2), *last]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (([1, 2, 3, 4], [7, 8], [5, 6]), r"`observations` has shape \(4,\).* 3 or 2 rows"),
        (({"a": [1, 2, 3], "b": [1, 2]}, [7, 8], [5, 6]), "`observations.b`.* 3 rows"),
        (([1, 2, 3], [7], [5, 6]), "`actions`"),
        (([1, 2], [7], [[5, 6]]), "one number a step"),
        (([1], [7], [5]), "no step with a known outcome"),
    ],
)
def test_arrays_that_do_not_agree_are_named(arrays, message):
    with pytest.raises(ValueError, match=message):
        datasets.episode(*arrays, terminated=False)


FLAT = {
    "observations": np.array([1, 2, 11, 12, 21, 31, 32]),
    "actions": np.arange(7),
    "rewards": np.ones(7),
    "terminals": np.array([0, 1, 0, 0, 0, 0, 0]),
    "timeouts": np.array([0, 0, 0, 1, 1, 0, 0]),
}


def test_d4rl_with_and_without_next_observations():
    first = [(1, 0, 1, 2), (2, 1, 1, None)]
    without = [first, [(11, 2, 1, 12)], [(31, 5, 1, 32)]]
    assert transitions(datasets.from_d4rl(FLAT)) == without
    shifted = FLAT | {"next_observations": np.roll(FLAT["observations"], -1)}
    assert transitions(datasets.from_d4rl(shifted)) == without
    full = FLAT | {"next_observations": FLAT["observations"] + 1}
    whole = [
        first,
        [(11, 2, 1, 12), (12, 3, 1, 13)],
        [(21, 4, 1, 22)],
        [(31, 5, 1, 32), (32, 6, 1, 33)],
    ]
    assert transitions(datasets.from_d4rl(full)) == whole
    del full["timeouts"]
    assert transitions(datasets.from_d4rl(full)) == whole
    del full["next_observations"]
    with pytest.raises(ValueError, match="neither `timeouts` nor"):
        datasets.from_d4rl(full)
    with pytest.raises(ValueError, match=r"`actions` has shape \(3,\)"):
        datasets.from_d4rl(FLAT | {"actions": np.arange(3)})


def test_a_blank_flag_ends_no_episode():
    blank = {name: np.where(FLAT[name], 1, np.nan) for name in ("terminals", "timeouts")}
    assert transitions(datasets.from_d4rl(FLAT | blank)) == transitions(datasets.from_d4rl(FLAT))
    steps = {"observation": [1, 2, 3], "action": [0] * 3, "reward": [1, 1, 0]}
    (episode,) = datasets.from_rlds([{"steps": steps | {"is_terminal": [np.nan, None, 1]}}])
    assert episode.discount.tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="`terminals` must hold one bool or number"):
        datasets.from_d4rl(FLAT | {"terminals": ["no"] * 7})


@pytest.mark.parametrize("form", ["%.6f", "%.2f", "%g"])
@pytest.mark.parametrize("rounded", ["observations", "next_observations"])
def test_rounding_cuts_no_episode_and_hides_no_reset(form, rounded):
    paths = np.random.default_rng(0).normal(size=(2, 11, 3)) * [0.1, 1, 1e6]
    arrays = {"observations": paths[:, :-1], "next_observations": paths[:, 1:]}
    arrays = {name: rows.reshape(20, 3) for name, rows in arrays.items()}
    arrays[rounded] = np.char.mod(form, arrays[rounded]).astype(float)
    arrays |= dict.fromkeys(("actions", "rewards", "terminals"), np.zeros(20))
    assert [len(episode.reward) for episode in datasets.from_d4rl(arrays)] == [11, 11]


@pytest.mark.parametrize("form", [dict, tf.data.Dataset.from_tensor_slices])
def test_rlds(form):
    def steps(count, terminal):
        values = np.arange(count)
        arrays = {"observation": {"x": values}, "action": values + 5, "reward": values + 0.5}
        ends = {"is_last": values == count - 1, "is_terminal": (values == count - 1) & terminal}
        return {"steps": form(arrays | ends | {"discount": np.ones(count)})}

    episodes = datasets.from_rlds([steps(3, True), steps(1, False), steps(2, False)])
    assert transitions(each._replace(observation=each.observation["x"]) for each in episodes) == [
        [(0, 5, 0.5, 1), (1, 6, 1.5, None)],
        [(0, 5, 0.5, 1)],
    ]
    with pytest.raises(ValueError, match="Episode 0's steps: `action` is missing"):
        list(datasets.from_rlds([{"steps": [{"observation": 1}]}]))


def returns(episodes):
    return [float(each.reward.sum()) for each in episodes]


def rlds(rewards, **flags):
    rows = np.arange(len(rewards))
    marks = {name: np.isin(rows, marked) for name, marked in flags.items()}
    return {"steps": {"observation": rows, "action": rows + 5, "reward": rewards, **marks}}


def test_rlds_ends_where_its_flags_say():
    ended = [(0, 5, 1, 1), (1, 6, 1, None)]
    episodes = [
        rlds([1, 1, 0, 0, 0], is_last=[2], is_terminal=[2]),
        rlds([1, 1, 0, 0, 0], is_last=[4], is_terminal=[2, 3, 4]),
        rlds([1, 1, 0, 0], is_last=[2]),
        rlds([1, 1, 0], is_last=[2]) | {"invalid": tf.constant(True)},
    ]
    assert transitions(datasets.from_rlds(episodes)) == [ended, ended, [ended[0], (1, 6, 1, 2)]]


@pytest.mark.parametrize("rewards", [[0, 0, 1], [-1, -1, 1], [0.25, 0, 8]])
def test_a_reward_that_matters_is_not_lost_with_a_last_step(rewards):
    rows, last = np.arange(6), np.arange(6) % 3 == 2
    flat = {"observations": rows, "actions": rows, "rewards": rewards * 2}
    flat |= {"terminals": rows < 0, "timeouts": last}
    for read, data in (
        (datasets.from_rlds, [rlds(rewards, is_terminal=[2])] * 2),
        (datasets.from_d4rl, flat),
    ):
        with pytest.raises(ValueError, match="would be lost. Pass last_reward='keep'"):
            list(read(data))
        assert returns(read(data, last_reward="drop")) == [sum(rewards[:2])] * 2
        kept = list(read(data, last_reward="keep"))
        assert returns(kept) == [sum(rewards)] * 2
        assert kept[0].discount.tolist() == [1, 1, 0, 1]
        with pytest.raises(ValueError, match="must be 'keep' or 'drop'"):
            read(data, last_reward=True)
    with pytest.raises(ValueError, match="pays on its last step"):
        datasets.episode([1, 2, 3], [0, 0, 0], rewards, terminated=False)


@pytest.mark.parametrize("dtypes", [("f4", "f8"), ("f8", "f4"), ("f2", "f4"), ("f8", "f8")])
def test_d4rl_takes_no_rounding_for_a_reset(dtypes):
    path = np.random.default_rng(0).uniform(1, 2, (21, 3))
    arrays = {"actions": np.zeros(20), "rewards": np.ones(20), "terminals": np.zeros(20)}
    arrays["observations"] = path[:-1].astype("f4").astype(dtypes[0])
    arrays |= {"next_observations": path[1:].astype(dtypes[1]), "timeouts": np.arange(20) == 19}
    (episode,) = datasets.from_d4rl(arrays)
    assert (episode.observation.shape, episode.observation.dtype) == ((21, 3), dtypes[0])


@pytest.mark.parametrize("terminals", [FLAT["terminals"], np.zeros(7)])
def test_d4rl_refuses_shifted_observations_without_timeouts(terminals):
    shifted = FLAT | {
        "next_observations": np.roll(FLAT["observations"], -1),
        "terminals": terminals,
    }
    del shifted["timeouts"]
    with pytest.raises(ValueError, match="Give `timeouts`"):
        datasets.from_d4rl(shifted)


def test_the_stock_buffers_give_their_whole_episodes():
    uniform = tf_uniform_replay_buffer.TFUniformReplayBuffer(R.SPEC, 2, 9)
    episodic = episodic_replay_buffer.EpisodicReplayBuffer(R.SPEC)
    writer = episodic_replay_buffer.StatefulEpisodicReplayBuffer(episodic, 2)
    assert not list(datasets.from_buffer(uniform))
    for column in R.columns([[3], [(4, "limit")]], 13):
        for buffer in (uniform, writer):
            buffer.add_batch(tf.nest.map_structure(tf.constant, R.to_trajectory(column)))
    lanes = [[R.episode(3, number=n), R.episode(4, "limit", 1, n)] for n in range(3)]

    def held(buffer):
        return [list(R.to_rows(episode)) for episode in datasets.from_buffer(buffer)]

    assert held(uniform) == [*lanes[1], lanes[2][0]]
    assert held(episodic) == [*lanes[0], *lanes[1], lanes[2][0]]
