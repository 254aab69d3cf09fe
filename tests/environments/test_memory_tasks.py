"""The T-Maze, the memory chain and MiniGrid."""

import importlib.util
import itertools
import sys

import gymnasium
import numpy as np
import pytest

from tfa_ext import environments

RIGHT, UP, LEFT, DOWN = range(4)
needs_minigrid = pytest.mark.skipif(not importlib.util.find_spec("minigrid"), reason="an extra")


def episode(env, actions):
    steps = [env.reset()]
    return steps + [env.step(np.broadcast_to(action, env.batch_size)) for action in actions]


@pytest.mark.parametrize("length", [1, 7])
def test_the_chain_shows_its_bit_once_and_asks_for_it_after_length_steps(length):
    env = environments.load(f"MemoryChain-{length}", 64, seed=0)
    *before, last = episode(env, [0] * length + [1])
    bits = before[0].observation[:, 1]
    assert set(bits) == {-1, 1}
    for t, step in enumerate(before):
        np.testing.assert_allclose(step.observation[:, 0], 1 - t / length)
        assert not (step.is_last().any() or step.reward.any())
        assert t == 0 or not step.observation[:, 1].any()
    assert last.is_last().all() and not last.discount.any()
    np.testing.assert_array_equal(last.reward, bits)
    assert env.first_successes() == list(bits == 1)
    env.seed(0)
    np.testing.assert_array_equal(episode(env, [1] * length + [0])[-1].reward, -bits)


def test_every_walk_of_a_short_maze_pays_by_the_definition():
    length = 3
    walks = np.array(list(itertools.product(range(4), repeat=length + 1)))
    env = environments.load("TMaze-v0", len(walks), seed=0, length=length)
    first, *steps = episode(env, walks.T)
    cells = {(x, 0) for x in range(length + 1)} | {(length, 1), (length, -1)}
    for member, walk in enumerate(walks):
        (x, y), goal = (0, 0), first.observation[member, 1]
        for t, (move, step) in enumerate(zip(walk, steps), 1):
            to = {RIGHT: (x + 1, y), UP: (x, y + 1), LEFT: (x - 1, y), DOWN: (x, y - 1)}[move]
            x, y = to if to in cells else (x, y)
            assert list(step.observation[member]) == [x == length, y]
            reward = y == goal if t > length else -(x < t) / length
            assert step.reward[member] == pytest.approx(float(reward))
        assert env.first_successes()[member] == (y == goal)
    assert steps[-1].is_last().all() and not steps[-1].discount.any()


def test_memory_scores_1_in_the_maze_and_a_guess_about_half():
    env = environments.load("TMaze-20", 200, seed=0)
    *walk, guess = episode(env, [RIGHT] * 20 + [UP])
    assert guess.reward.mean() == pytest.approx(0.5, abs=0.1)
    env.seed(0)
    turns = np.where(walk[0].observation[:, 1] > 0, UP, DOWN)
    assert (sum(step.reward for step in episode(env, [RIGHT] * 20 + [turns])) == 1).all()


@pytest.mark.parametrize("length", [0, 2.5, "9"])
def test_a_bad_length_is_refused(length):
    with pytest.raises(ValueError, match="length must be a whole number"):
        environments.load("MemoryChain-v0", length=length)


def test_a_length_in_the_name_cannot_be_contradicted():
    with pytest.raises(TypeError, match="length"):
        environments.load("TMaze-5", length=6)


@needs_minigrid
def test_minigrid_gives_its_view_as_planes_and_reports_success():
    env = environments.load("MiniGrid-MemoryS7-v0", seed=0)
    plain = gymnasium.make("MiniGrid-MemoryS7-v0")
    assert set(env.observation_spec()) == {"direction", "image"}
    outcomes, moves = set(), np.random.default_rng(0)
    for seed in range(8):
        env.seed(seed)
        step, seen = env.reset(), plain.reset(seed=seed)[0]
        while not step.is_last()[0]:
            channels = np.split(step.observation["image"][0], [11, 17], axis=-1)
            assert all((planes.sum(-1) == 1).all() for planes in channels)
            np.testing.assert_array_equal(
                np.dstack([c.argmax(-1) for c in channels]), seen["image"]
            )
            action = moves.integers(3, size=1)
            step, seen = env.step(action), plain.step(action[0])[0]
        arrived = tuple(plain.unwrapped.agent_pos) == plain.unwrapped.success_pos
        assert env.first_successes() == [arrived]
        outcomes.add(arrived)
    assert outcomes == {False, True}


@needs_minigrid
def test_a_mission_that_varies_is_seen_or_warned_of():
    name = "MiniGrid-GoToDoor-5x5-v0"
    codes = environments.load(name, 20, seed=0).reset().observation["mission"][:, 0]
    texts = [gymnasium.make(name).reset(seed=seed)[0]["mission"] for seed in range(20)]
    assert len(set(zip(codes, texts))) == len(set(codes)) == len(set(texts)) > 1
    with pytest.warns(UserWarning, match="the agent does not see them"):
        environments.load("BabyAI-GoToObj-v0", seed=0).reset()


def test_without_minigrid_its_ids_name_the_extra(monkeypatch):
    for module in ("minigrid", "envpool"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=r"pip install '\.\[minigrid\]"):
        environments.load("MiniGrid-Unregistered-v0")
