import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tests import tensor_envs
from tfa_ext import environments

NAMES = [
    *(f"{task}-{form}" for task in ("CartPole", "Pendulum") for form in ("v1", "P", "V")),
    *("Alternation-v0", "MemoryChain-5", "TMaze-2"),
]


def start_alike(python, tensor, restarted):
    """The two draw other random numbers, so the Python form is given the other's first state."""
    state = tensor._read()
    for index in np.flatnonzero(restarted):
        core = python.members[index].unwrapped
        if hasattr(state, "cue"):
            core._cue = int(state.cue[index])
        elif isinstance(state, tuple):
            core.state = np.array([part[index] for part in state])


@pytest.mark.parametrize("name", NAMES)
def test_a_compiled_task_follows_its_python_form_step_for_step(name):
    python, tensor = environments.load(name, 4, 0), environments.load(f"tf/{name}", 4, 0)
    assert tensor.action_spec() == tensor_spec.from_spec(python.action_spec())
    assert tensor.observation_spec() == tensor_spec.from_spec(python.observation_spec())
    spec, rng = python.action_spec(), np.random.default_rng(0)
    step, ends = tf.function(tensor.step, jit_compile=True), 0
    start_alike(python, tensor, python.reset().is_first() & tensor.reset().is_first())
    for _ in range(210):
        if spec.dtype.kind == "f":
            action = rng.uniform(-2, 2, (4, 1)).astype(spec.dtype)
        else:
            # Mostly the first action, which leads down the maze's corridor.
            action = rng.integers(spec.maximum + 1, size=4) * (rng.random(4) < 0.7)
        wanted, got = python.step(action), tf.nest.map_structure(np.asarray, step(action))
        np.testing.assert_allclose(got[:3], wanted[:3], rtol=1e-3, atol=1e-3)
        moved = ~wanted.is_first()
        np.testing.assert_allclose(got.observation[moved], wanted.observation[moved], atol=1e-3)
        start_alike(python, tensor, ~moved)
        ends += wanted.is_last().sum()
    assert ends >= 4
    assert tensor.first_successes() == python.first_successes()


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "MemoryChain-5", "TMaze-2"])
def test_episodes_start_as_in_the_python_form(name):
    wanted, got = (environments.load(n, 600, 0).reset().observation for n in (name, f"tf/{name}"))
    for statistic in (np.min, np.max, np.std):
        np.testing.assert_allclose(statistic(got, 0), statistic(wanted, 0), rtol=0.1)


@pytest.mark.quick
def test_member_i_has_the_seed_plus_i_and_every_episode_is_new():
    batch = environments.load("tf/CartPole-v1", 3, 5, max_episode_steps=1)
    first = batch.current_time_step().observation.numpy()
    np.testing.assert_array_equal(first[2:], environments.load("tf/CartPole-v1", 1, 7).reset()[3])
    cut, second = batch.step([0, 0, 0]), batch.step([0, 0, 0])
    assert np.all(cut.is_last()) and np.all(cut.discount) and np.all(second.is_first())
    assert len(np.unique([first, second.observation])) == 24
    batch.seed(5)
    np.testing.assert_array_equal(batch.reset().observation, first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": lambda *_: tf.zeros([3])}, r"start gave a part of shape \(3,\)"),
        ({"advance": lambda _, s, *__: (s, s[:, None], False)}, r"\(2, 1\) as its reward"),
        ({"advance": lambda _, s, a, __: (a, 0.0, False)}, r"int64 \(2,\) as its state"),
        ({"observe": lambda _, s: s}, r"\(2,\) as its observation, which must be float32 \(2, 1\)"),
    ],
)
def test_a_task_that_gives_the_wrong_shape_is_told_so(change, message):
    with pytest.raises(ValueError, match=message):
        environments.load(type("Wrong", (tensor_envs.Counter,), change), 2).step([0, 1])


def test_any_tf_environment_fills_any_batch():
    env = environments.load(tensor_envs.Noise, 5)
    env.reset()
    assert env.step(tf.constant([1, 0, 0, 1, 1], tf.int64)).reward.numpy().tolist() == [
        1,
        0,
        0,
        1,
        1,
    ]
    with pytest.raises(ValueError, match="keeps its own time limit"):
        environments.load(tensor_envs.Noise, max_episode_steps=2)
