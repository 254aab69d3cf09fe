"""Hindsight replay under the stock DdpgAgent and driver. FetchReach needs the robotics extra."""

from tfa_ext import environments
from tfa_ext.networks import RecurrentCriticNetwork
from tfa_ext.replay_buffers import HindsightReplayBuffer

import tensorflow as tf
from absl import app, flags
from tf_agents.agents import DdpgAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.networks import Sequential
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.utils import common

ENV = flags.DEFINE_string("env", "FetchReach-v4", "A goal environment, with actions in [-1, 1].")
STEPS = flags.DEFINE_integer("steps", 10_000, "Environment steps, each with one update.")


def offset_from_goal(observation: dict[str, tf.Tensor]) -> tf.Tensor:
    return 10 * (observation["desired_goal"] - observation["achieved_goal"])


def main(_: list[str]) -> None:
    tf.keras.utils.set_random_seed(0)
    py_env = environments.load(ENV.value, seed=0)
    env = TFPyEnvironment(py_env)
    observation_spec, action_spec = env.observation_spec(), env.action_spec()
    layers = tf.keras.layers
    actor = Sequential(
        [
            layers.Lambda(offset_from_goal),
            layers.Dense(64, "relu"),
            layers.Dense(action_spec.shape[0], "tanh"),
        ]
    )
    # Without rnn_size, this is a feed-forward critic that reads dict observations.
    critic = RecurrentCriticNetwork(observation_spec, action_spec, rnn_size=())
    agent = DdpgAgent(
        env.time_step_spec(),
        action_spec,
        actor,
        critic,
        tf.keras.optimizers.Adam(1e-3),
        tf.keras.optimizers.Adam(1e-3),
        ou_stddev=0.2,
        gamma=0.95,
        target_update_tau=0.01,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()

    buffer = HindsightReplayBuffer(
        agent.collect_data_spec,
        batch_size=env.batch_size,
        max_length=100_000,
        compute_reward=py_env.compute_reward,
    )
    returns = AverageReturnMetric()
    observers = [buffer.add_batch, returns]
    random = RandomTFPolicy(env.time_step_spec(), action_spec)
    common.function(DynamicStepDriver(env, random, observers, num_steps=500).run)()
    driver = DynamicStepDriver(env, agent.collect_policy, observers)

    @common.function
    def collect_and_train() -> tf.Tensor:
        driver.run()
        experience, _ = buffer.sample(128, num_steps=2)
        return agent.train(experience).loss

    for step in range(1, STEPS.value + 1):
        loss = collect_and_train()
        if step % 1000 == 0 or step == STEPS.value:
            print(f"step {step}: return {returns.result():.0f} while exploring, loss {loss:.3f}")


if __name__ == "__main__":
    app.run(main)
