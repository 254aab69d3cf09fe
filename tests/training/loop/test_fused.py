import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents import DqnAgent, Td3Agent
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.specs import tensor_spec

from tests import toy_envs
from tfa_ext import environments, replay_buffers
from tfa_ext.agents import RecurrentDqnAgent
from tfa_ext.training import FusedLoop


def specs(env):
    return tensor_spec.from_spec(env.time_step_spec()), tensor_spec.from_spec(env.action_spec())


def dqn_loop(env, kind=replay_buffers.SequenceReplayBuffer, **options):
    time_step, action = specs(env)
    agent = DqnAgent(
        time_step,
        action,
        QNetwork(time_step.observation, action, fc_layer_params=(8,)),
        tf.keras.optimizers.legacy.Adam(),
        td_errors_loss_fn=tf.math.squared_difference,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    buffer = kind(
        agent.collect_data_spec, env.batch_size, thread_safe=not options.get("jit_compile")
    )
    return FusedLoop(env, agent, buffer, batch_size=8, warmup_steps=20, **options), agent, buffer


@pytest.mark.quick
@pytest.mark.parametrize("jit_compile", [False, True])
def test_steps_updates_and_episodes_are_counted(jit_compile):
    env = environments.load("Alternation-v0", 2, max_episode_steps=10)
    kind = replay_buffers.PrioritizedSequenceReplayBuffer
    loop, agent, buffer = dqn_loop(env, kind, updates_per_step=0.25, jit_compile=jit_compile)
    assert np.isnan(loop.run(14).mean_loss)
    progress = loop.run(86)
    rows = buffer.gather_all()
    assert loop.steps == 100 == tf.math.count_nonzero(~rows.is_boundary())
    assert loop.updates == 20 == agent.train_step_counter
    assert progress[:3] == (10, pytest.approx(np.sum(rows.reward) / 10), 10)
    assert np.ptp(buffer.sample(50, 2)[1].probabilities) > 0


def test_policy_state_carries_over_between_calls():
    env = environments.load("Alternation-v0")
    agent = RecurrentDqnAgent(*specs(env), normalize_observations=False)
    buffer = replay_buffers.SequenceReplayBuffer(agent.collect_data_spec, 1)
    loop = FusedLoop(env, agent, buffer, num_steps=4)
    for _ in range(3):
        loop.run(3)
    rows = buffer.gather_all()
    _, state = agent._q_network(rows.observation[:, :8], rows.step_type[:, :8])
    np.testing.assert_allclose(rows.policy_info.policy_state[0][:, 8], state[0], atol=1e-6)


def test_a_stock_n_step_agent_is_kept_from_the_padding():
    env = environments.load("Alternation-v0", max_episode_steps=1)
    time_step, action = specs(env)
    network = QNetwork(time_step.observation, action, fc_layer_params=None)
    agent = DqnAgent(
        time_step,
        action,
        network,
        tf.keras.optimizers.legacy.SGD(0.0),
        n_step_update=3,
        gamma=0.5,
        reward_scale_factor=0.0,
        td_errors_loss_fn=tf.math.squared_difference,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    network.set_weights([np.zeros((1, 2)), np.full(2, 8.0)])
    agent.initialize()
    buffer = replay_buffers.SequenceReplayBuffer(agent.collect_data_spec, 1)
    # One step, and then the time limit: the target is 0.5 * 8.
    assert FusedLoop(env, agent, buffer, warmup_steps=4).run(8).mean_loss == pytest.approx(16)


def test_a_stock_continuous_agent_trains():
    env = environments.load("Pendulum-v1", seed=0)
    time_step, action = specs(env)
    actor, critic = (
        ActorNetwork(time_step.observation, action),
        CriticNetwork((time_step.observation, action)),
    )
    adam = tf.keras.optimizers.legacy.Adam
    agent = Td3Agent(
        time_step,
        action,
        actor,
        critic,
        adam(),
        adam(),
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    buffer = replay_buffers.EpisodicReplayBuffer(agent.collect_data_spec)
    assert np.isfinite(FusedLoop(env, agent, buffer, warmup_steps=0).run(30).mean_loss)
    assert agent.train_step_counter == 30


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fault": "nan", "fault_at": 30}, FloatingPointError, "environment.*`observation`"),
        ({"fault": "raise", "fault_at": 30}, KeyError, "the simulator broke"),
        ({"reward": 1e30}, FloatingPointError, "loss became NaN"),
    ],
)
def test_a_fault_stops_the_loop_with_its_cause(options, error, message):
    loop, _, buffer = dqn_loop(environments.load(toy_envs.Walk, seed=0, **options))
    with pytest.raises(error, match=message):
        loop.run(100)
    assert loop.steps < 30
    assert np.isfinite(buffer.gather_all().observation).all()


def test_an_error_inside_the_graph_is_not_taken_for_a_nan():
    def refuse(experience):
        tf.debugging.assert_less(experience.reward, -100.0, "the user's own check")
        return experience

    loop, _, _ = dqn_loop(environments.load(toy_envs.Walk, seed=0), prepare=refuse)
    with pytest.raises(tf.errors.InvalidArgumentError, match="own check"):
        loop.run(30)
