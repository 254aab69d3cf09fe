"""A stock recurrent DQN on whole episodes, with ids counted by hand.

This is the pipeline that ends in "must have two outer dimensions" on stock TF-Agents. Two lines
differ from it: the buffer's import, and `accept_any_outer_dims`.
"""

from tfa_ext import environments, shapes
from tfa_ext.replay_buffers import episodic_replay_buffer

import tensorflow as tf
from absl import app, flags
from tf_agents.agents import DqnAgent
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.trajectories import from_transition
from tf_agents.utils import common

EPISODES = flags.DEFINE_integer("episodes", 60, "Episodes to collect.")
UPDATES = flags.DEFINE_integer("updates", 10, "Updates after each episode.")


def main(_: list[str]) -> None:
    tf.keras.utils.set_random_seed(0)
    env = TFPyEnvironment(environments.load("Alternation-v0"))
    network = QRnnNetwork(
        env.observation_spec(),
        env.action_spec(),
        input_fc_layer_params=(32,),
        lstm_size=(32,),
        output_fc_layer_params=(32,),
    )
    agent = DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        network,
        tf.keras.optimizers.Adam(3e-3),
        gamma=0.9,
        target_update_tau=0.1,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()
    # Without this line, pass sample_batch_size=1 (or more) below.
    shapes.accept_any_outer_dims(agent)

    buffer = episodic_replay_buffer.EpisodicReplayBuffer(
        agent.collect_data_spec, capacity=1000, completed_only=True
    )
    iterator = iter(buffer.as_dataset(sample_batch_size=None, num_steps=None))
    act, train = common.function(agent.collect_policy.action), common.function(agent.train)

    time_step, state = env.reset(), agent.collect_policy.get_initial_state(1)
    episode_id, total = 0, 0.0
    while episode_id < EPISODES.value:
        action = act(time_step, state)
        next_time_step = env.step(action.action)
        row = from_transition(time_step, action, next_time_step)
        buffer.add_batch(row, tf.constant([episode_id], tf.int64))
        time_step, state, total = next_time_step, action.state, total + float(row.reward[0])
        if row.is_boundary():
            for _ in range(UPDATES.value):
                episode, _ = next(iterator)
                loss = train(episode).loss
            print(f"episode {episode_id}: return {total:.0f} while exploring, loss {loss:.1f}")
            episode_id, total = episode_id + 1, 0.0


if __name__ == "__main__":
    app.run(main)
