"""TF-Agents' usual DQN loop on CartPole. Only the buffer's import is ours."""

# Was: from tf_agents.replay_buffers import tf_uniform_replay_buffer
from tfa_ext.replay_buffers import tf_uniform_replay_buffer

import tensorflow as tf
from absl import app, flags
from tf_agents.agents import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment, suite_gym
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.networks.q_network import QNetwork
from tf_agents.utils import common

STEPS = flags.DEFINE_integer("steps", 10_000, "Environment steps, each with one update.")


def main(_: list[str]) -> None:
    tf.keras.utils.set_random_seed(0)
    env = TFPyEnvironment(suite_gym.load("CartPole-v1"))
    agent = DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64)),
        tf.keras.optimizers.Adam(1e-3),
        gamma=0.99,
        target_update_tau=0.02,
        td_errors_loss_fn=common.element_wise_squared_loss,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()

    buffer = tf_uniform_replay_buffer.TFUniformReplayBuffer(
        agent.collect_data_spec, batch_size=env.batch_size, max_length=100_000
    )
    returns = AverageReturnMetric()
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch, returns])
    collect, train = common.function(driver.run), common.function(agent.train)

    for _ in range(200):
        collect()
    dataset = buffer.as_dataset(num_parallel_calls=3, sample_batch_size=64, num_steps=2)
    iterator = iter(dataset.prefetch(3))
    for step in range(1, STEPS.value + 1):
        collect()
        experience, _ = next(iterator)
        loss = train(experience).loss
        if step % 1000 == 0 or step == STEPS.value:
            print(f"step {step}: return {returns.result():.0f} while exploring, loss {loss:.3f}")


if __name__ == "__main__":
    app.run(main)
