"""An agent that is built from its specs alone is the one that its preset trains."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.train import Actor, Learner
from tf_agents.trajectories import Trajectory, restart

from tests import rows as R
from tfa_ext import agents, environments
from tfa_ext._tf import _draws
from tfa_ext.networks._record import ActionRecord
from tfa_ext.training import _config
from tfa_ext.training._components import RunComponents

KINDS = {
    "recurrent_dqn": agents.RecurrentDqnAgent,
    "recurrent_sac": agents.RecurrentSacAgent,
    "lambda_dqn": agents.LambdaDqnAgent,
    "pqn": agents.PqnAgent,
    "reinforce": agents.ReinforceAgent,
    "a2c": agents.A2cAgent,
    "ppo": agents.PpoAgent,
    "npg": agents.NpgAgent,
    "trpo": agents.TrpoAgent,
}


class Dial(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (3,))
    action_space = gymnasium.spaces.Discrete(12)

    def reset(self, *, seed=None, options=None):
        return np.zeros(3, np.float32), {}


def both(name, env="CartPole-P", previous_action_reward=False):
    settings = {"previous_action_reward": previous_action_reward, "xla": False}
    parts = RunComponents(_config.choose(name, env, settings)).parts
    bare = KINDS[name](parts.agent.time_step_spec, parts.agent.action_spec)
    for ours, theirs in zip(state_of(bare), state_of(parts.agent), strict=True):
        ours.assign(theirs)
    return bare, parts


def state_of(agent):
    return [variable for variable in agent.variables if variable.dtype.is_floating]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.default_cell
def test_an_update_late_in_training_is_the_same(name, eagerly):
    bare, parts = both(name)
    # One transition, since the two shuffle by seeds of their own.
    data = R.to_trajectory([R.episode(9)[: 2 if name == "pqn" else 10]])
    data = data._replace(observation=np.sin(data.observation[..., 1:] + 1), reward=data.reward * 7)
    check_same_update(bare, parts.agent, data, 2e-4 if name in ("npg", "trpo") else 2e-5)


@pytest.mark.parametrize("name", ["recurrent_dqn", "recurrent_sac"])
def test_an_update_with_twelve_actions_and_their_record_is_the_same(name, eagerly):
    bare, parts = both(name, Dial, previous_action_reward=True)
    assert any(isinstance(part, ActionRecord) for part in bare.submodules)
    data = R.to_trajectory([R.episode(9)])
    action = np.arange(10)[None] * 5 % 12
    seen = {
        "observation": np.sin(data.observation + 1),
        "previous_action": np.roll(action, 1),
        "previous_reward": np.roll(data.reward, 1),
    }
    check_same_update(bare, parts.agent, data._replace(observation=seen, action=action), 2e-5)


def check_same_update(bare, of_preset, data, tolerance):
    before = [variable.numpy() for variable in state_of(bare)]
    for agent in (bare, of_preset):
        agent.train_step_counter.assign(4000)
        agent.train(data)
    assert any(np.any(old != new) for old, new in zip(before, state_of(bare)) if new.trainable)
    for ours, theirs in zip(state_of(bare), state_of(of_preset), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize("name", ["recurrent_dqn", "lambda_dqn", "pqn"])
def test_they_explore_alike(name, eagerly):
    bare, parts = both(name)
    step, shares = restart(tf.zeros([1024, 2]), 1024), []
    for updates in (100, 4000):
        actions = []
        for agent in (bare, parts.agent):
            agent.train_step_counter.assign(updates)
            with _draws.keyed(_draws.key(0)):
                policy = agent.collect_policy
                actions.append(policy.action(step, policy.get_initial_state(1024)).action.numpy())
        np.testing.assert_array_equal(*actions)
        shares.append(min(actions[0].mean(), 1 - actions[0].mean()))
    assert shares[0] > 2 * shares[1] > 0


@pytest.mark.parametrize("name", ["recurrent_dqn", "recurrent_sac"])
def test_make_buffer_gives_the_presets_buffer(name):
    bare, parts = both(name)
    buffer, options = bare.make_buffer(parts.buffer._ring.batch_size), parts.loop_options
    assert buffer.sample_shape == (options.batch_size, options.num_steps) == (1, 512)
    for each in (buffer, parts.buffer):
        assert (each.capacity, each.episode_ends, each._ring.stride) == (200_000, "pack", 511)
        assert (each._recency and each._recency._share) == {"recurrent_sac": 0.25}.get(name)


@pytest.mark.parametrize("kind", [agents.RecurrentDqnAgent, agents.LambdaDqnAgent])
def test_stock_actor_and_learner_need_no_argument_for_the_buffer(kind, tmp_path):
    env = environments.load("CartPole-P", 2, seed=0)
    agent = kind(env.time_step_spec(), env.action_spec())
    buffer = agent.make_buffer(2, capacity=400)
    assert not buffer.can_sample()
    policy = PyTFEagerPolicy(agent.collect_policy, batch_time_steps=False)
    Actor(env, policy, agent.train_step_counter, 120, observers=[buffer.add_batch]).run()
    assert buffer.can_sample()
    assert isinstance(buffer.sample()[0], Trajectory)
    learner = Learner(str(tmp_path), agent.train_step_counter, agent, buffer.as_dataset)
    assert learner.run(iterations=3).loss > 0
    assert agent.train_step_counter == 3


@pytest.mark.parametrize("kind", [agents.RecurrentDqnAgent, agents.LambdaDqnAgent])
def test_a_buffer_that_is_too_small_is_refused(kind):
    env = environments.load("CartPole-P")
    with pytest.raises(ValueError, match="capacity=8 cannot hold .* Raise it"):
        kind(env.time_step_spec(), env.action_spec()).make_buffer(4, capacity=8)


def test_a_server_refuses_recent_draws():
    with pytest.raises(ValueError, match="recent_share has no effect on a Reverb server"):
        _config.choose("recurrent_sac", "Pendulum-P", {"recent_share": 0.1}, has_server=True)
