"""RecurrentDqnAgent under a stock driver: stored state, burn-in and prioritized windows."""

from tfa_ext import agents, environments, networks, replay_buffers

import tensorflow as tf
from absl import app, flags
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.utils import common

ENV = flags.DEFINE_string("env", "Alternation-v0", "An environment with discrete actions.")
UPDATES = flags.DEFINE_integer("updates", 1000, "Updates, with 16 steps before each.")
ENVS, BURN_IN, TRACE = 4, 4, 16


def main(_: list[str]) -> None:
    tf.keras.utils.set_random_seed(0)
    env = TFPyEnvironment(environments.load(ENV.value, ENVS, seed=0))
    agent = agents.RecurrentDqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        networks.RecurrentQNetwork(env.observation_spec(), env.action_spec(), dueling=True),
        epsilon_greedy=[0.4, 0.1, 0.02, 0.0],
        burn_in=BURN_IN,
        gamma=0.95,
    )
    # The collect policy records its state, which the buffer keeps where a window can start.
    buffer = replay_buffers.PrioritizedSequenceReplayBuffer(
        agent.collect_data_spec, ENVS, max_length=25_000, stride=TRACE // 2, sparse_state=True
    )
    returns = AverageReturnMetric(batch_size=ENVS)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch, returns], num_steps=16)
    collect = common.function(driver.run)

    @common.function
    def train() -> tf.Tensor:
        experience, info = buffer.sample(32, BURN_IN + TRACE + 1)
        loss, extra = agent.train(experience, weights=info.weights)
        buffer.update_priorities(info.keys, extra.priorities)
        return loss

    # Pass both back in, or the driver zeroes the state in the middle of an episode.
    time_step, state = env.reset(), agent.collect_policy.get_initial_state(ENVS)
    for update in range(1, UPDATES.value + 1):
        time_step, state = collect(time_step, state)
        loss = train()
        if update % 100 == 0 or update == UPDATES.value:
            print(
                f"update {update}: return {returns.result():.0f} while exploring, loss {loss:.3f}"
            )


if __name__ == "__main__":
    app.run(main)
