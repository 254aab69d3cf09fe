"""DQN(λ) under a stock driver, from a refreshed cache of returns or directly on windows."""

from tfa_ext import agents, environments, replay_buffers

import tensorflow as tf
from absl import app, flags
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.networks.q_network import QNetwork
from tf_agents.utils import common

ROUNDS = flags.DEFINE_integer("rounds", 100, "Rounds of 400 steps and 100 updates.")
CACHE = flags.DEFINE_bool("cache", True, "With --nocache, train on windows and a target network.")
ENVS = 4


def main(_: list[str]) -> None:
    tf.keras.utils.set_random_seed(0)
    env = TFPyEnvironment(environments.load("CartPole-v1", ENVS, seed=0))
    agent = agents.LambdaDqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64)),
        lambda_="median",
        epsilon_greedy=tf.keras.optimizers.schedules.PolynomialDecay(1.0, 2500, 0.05),
    )
    buffer = replay_buffers.SequenceReplayBuffer(agent.collect_data_spec, ENVS, 25_000)
    cache = replay_buffers.LambdaReturnCache(
        buffer, agent, cache_size=6400, block_size=50, batch_size=64
    )
    returns = AverageReturnMetric(batch_size=ENVS)
    driver = DynamicStepDriver(
        env, agent.collect_policy, [buffer.add_batch, returns], num_steps=400
    )
    collect = common.function(driver.run)

    for number in range(1, ROUNDS.value + 1):
        collect()
        if CACHE.value:
            loss = cache.train()
        else:
            for _ in range(100):
                loss = agent.train(buffer.sample(16, num_steps=9)[0]).loss
        if number % 10 == 0 or number == ROUNDS.value:
            print(f"round {number}: return {returns.result():.0f} while exploring, loss {loss:.3f}")


if __name__ == "__main__":
    app.run(main)
