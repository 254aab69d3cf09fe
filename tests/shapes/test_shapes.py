import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOAgent, ReinforceAgent, SacAgent
from tf_agents.agents.ddpg.critic_rnn_network import CriticRnnNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.actor_distribution_rnn_network import ActorDistributionRnnNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec
from tf_agents.utils import common

from tests import rows as R
from tfa_ext import replay_buffers, shapes

TIME_STEP = time_step_spec(R.SPEC.observation)


def stock_dqn(network, **options):
    return DqnAgent(
        TIME_STEP,
        R.SPEC.action,
        network,
        tf.keras.optimizers.SGD(0.01),
        train_step_counter=tf.Variable(0, dtype=tf.int64),
        **options,
    )


def recurrent_network():
    return QRnnNetwork(
        R.SPEC.observation,
        R.SPEC.action,
        input_fc_layer_params=(4,),
        lstm_size=(4,),
        output_fc_layer_params=(),
    )


@pytest.mark.parametrize(
    ("rows", "outer", "shape"),
    [
        (R.episode(2)[0], "time", (1, 1)),
        (R.episode(2), "time", (1, 3)),
        (R.episode(2), "batch", (3, 1)),
        ([R.episode(2)] * 4, "batch", (4, 3)),
    ],
)
def test_to_batch_time(rows, outer, shape):
    given = R.to_trajectory(rows)
    result = shapes.to_batch_time(given, R.SPEC, outer)
    assert result.reward.shape == shape
    np.testing.assert_array_equal(result.observation, given.observation.reshape(*shape, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observation": np.zeros((3, 4))}, r"observation.*\(3, 4\)"),
        ({"reward": np.zeros(2)}, "reward"),
    ],
)
def test_to_batch_time_names_the_wrong_field(change, message):
    with pytest.raises(ValueError, match=message):
        shapes.to_batch_time(R.to_trajectory(R.episode(2))._replace(**change), R.SPEC)


def test_padding_and_its_mask():
    episodes = [R.episode(1), R.episode(2, "limit"), R.episode(3, "cut"), R.episode(4)]
    stacked = shapes.pad_and_stack([R.to_trajectory(rows) for rows in episodes])
    assert R.to_rows(stacked) == tuple(R.padded(rows, 5) for rows in episodes)
    assert shapes.valid_mask(stacked).numpy().tolist() == [
        [t < count for t in range(5)] for count in (1, 2, 2, 4)
    ]
    with pytest.raises(ValueError, match="at least one"):
        shapes.pad_and_stack([])


def test_nothing_bootstraps_across_a_cut_in_a_stock_window():
    window = R.episode(2, "cut") + R.episode(1, "no_boundary") + R.episode(1)
    assert list(shapes.valid_mask(R.to_trajectory(window)).numpy()) == [1, 0, 1, 1, 0]


@pytest.mark.parametrize("end", ["terminal", "limit", "cut"])
def test_our_padding_changes_neither_loss_nor_gradient_of_stock_dqn(end):
    network, rows = recurrent_network(), R.episode(3, end)
    agent = stock_dqn(network)

    def loss_and_gradient(episodes):
        batch = shapes.pad_and_stack([R.to_trajectory(episode) for episode in episodes])
        with tf.GradientTape() as tape:
            loss = agent.loss(batch).extra.td_loss[0]
        return [loss, *tape.gradient(loss, network.trainable_variables)]

    for alone, padded in zip(loss_and_gradient([rows]), loss_and_gradient([rows, R.episode(8)])):
        np.testing.assert_allclose(alone, padded, atol=1e-6)


@pytest.mark.quick
def test_any_outer_shape_trains_from_one_trace(tmp_path):
    traces = []

    def counted_loss(targets, values):
        traces.append(1)
        return tf.square(targets - values)

    agent = stock_dqn(recurrent_network(), td_errors_loss_fn=counted_loss)
    assert shapes.accept_any_outer_dims(agent) is agent
    assert isinstance(agent, DqnAgent)
    train, episodes = (
        common.function(agent.train),
        [R.to_trajectory(R.episode(n)) for n in (2, 3, 5, 8)],
    )
    train(episodes[0])
    # The first call traces twice, because it creates the optimiser's variables.
    traces.clear()
    for experience in [*episodes, episodes, shapes.pad_and_stack(episodes[:2])]:
        assert np.isfinite(train(experience).loss)
    assert not traces
    assert agent.train_step_counter == 7
    tf.train.Checkpoint(agent=agent).save(str(tmp_path / "agent"))
    with pytest.raises(ValueError, match="Pass the experience alone"):
        agent.train((episodes[0], tf.constant(0)))
    with pytest.raises(ValueError, match="weights has shape"):
        agent.train(episodes[1], weights=tf.ones([1, 3]))


def test_a_feed_forward_agent_says_which_length_it_wants():
    agent = shapes.accept_any_outer_dims(stock_dqn(QNetwork(R.SPEC.observation, R.SPEC.action)))
    with pytest.raises(ValueError, match=r"\[1, 6\].*\[B, 2\].*num_steps=2"):
        agent.train(R.to_trajectory(R.episode(5)))
    assert np.isfinite(agent.train(R.to_trajectory(R.episode(1))).loss)


@pytest.mark.parametrize("name", ["sac", "ppo", "reinforce"])
def test_other_stock_agents_train_on_one_episode(name):
    action, observation = BoundedTensorSpec([1], tf.float32, -1, 1), R.SPEC.observation
    adam, shared = tf.keras.optimizers.Adam, {"train_step_counter": tf.Variable(0, dtype=tf.int64)}
    actor = ActorDistributionNetwork(observation, action, fc_layer_params=(4,))
    if name == "sac":
        actor = ActorDistributionRnnNetwork(observation, action, lstm_size=(4,))
        critic = CriticRnnNetwork((observation, action), lstm_size=(4,))
        agent = SacAgent(TIME_STEP, action, critic, actor, adam(), adam(), adam(), **shared)
    elif name == "ppo":
        agent = PPOAgent(
            TIME_STEP, action, adam(), actor, ValueNetwork(observation), num_epochs=1, **shared
        )
    else:
        agent = ReinforceAgent(TIME_STEP, action, actor, adam(), **shared)
    shapes.accept_any_outer_dims(agent)
    for actions in (3, 6):
        noise = tf.nest.map_structure(
            lambda spec, n=actions: tf.fill([n + 1, *spec.shape], 0.5), agent.collect_data_spec
        )
        episode = R.to_trajectory(R.episode(actions))
        episode = episode._replace(action=noise.action, policy_info=noise.policy_info)
        assert np.isfinite(agent.train(episode).loss)
    assert agent.train_step_counter == 2


@pytest.mark.parametrize("fix", ["batch size", "adapter"])
def test_the_pipeline_that_users_get_stuck_on(fix):
    agent = stock_dqn(recurrent_network())
    if fix == "adapter":
        shapes.accept_any_outer_dims(agent)
    buffer = replay_buffers.episodic_replay_buffer.EpisodicReplayBuffer(
        agent.collect_data_spec, capacity=1000, completed_only=True
    )
    batch_size = 1 if fix == "batch size" else None
    iterator = iter(buffer.as_dataset(sample_batch_size=batch_size, num_steps=None))
    train = common.function(agent.train)
    for episode_id, actions in enumerate([3, 5, 4]):
        for row in R.episode(actions):
            trajectory = tf.nest.map_structure(tf.constant, R.to_trajectory([row]))
            buffer.add_batch(trajectory, tf.constant([episode_id], tf.int64))
        assert np.isfinite(train(next(iterator)[0]).loss)
    assert buffer.num_frames() == 15
