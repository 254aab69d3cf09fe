"""RecurrentSacAgent under a stock driver, on a pendulum that shows only its velocity."""

from tfa_ext import agents, environments, replay_buffers

import tensorflow as tf
from absl import app, flags
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.utils import common

ENV = flags.DEFINE_string(
    "env", "Pendulum-V", "An environment with continuous or discrete actions."
)
UPDATES = flags.DEFINE_integer("updates", 5000, "Updates, with 4 steps before each.")
ENVS, BURN_IN, TRACE = 4, 6, 12


def main(_: list[str]) -> None:
    tf.keras.utils.set_random_seed(0)
    # The wrapper is how the networks' memory learns which actions were taken.
    env = TFPyEnvironment(
        environments.PreviousActionRewardWrapper(environments.load(ENV.value, ENVS, seed=0))
    )
    agent = agents.RecurrentSacAgent(
        env.time_step_spec(),
        env.action_spec(),
        n_step_update=3,
        burn_in=BURN_IN,
        gamma=0.95,
        reward_scale_factor=0.2,
        target_update_tau=0.05,
    )
    buffer = replay_buffers.SequenceReplayBuffer(agent.collect_data_spec, ENVS, max_length=25_000)
    returns = AverageReturnMetric(batch_size=ENVS)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch, returns], num_steps=4)
    collect = common.function(driver.run)
    train = common.function(lambda: agent.train(buffer.sample(20, BURN_IN + TRACE + 1)[0]))

    # Pass both back in, or the driver zeroes the state in the middle of an episode.
    time_step, state = env.reset(), agent.collect_policy.get_initial_state(ENVS)
    for _ in range(200):
        time_step, state = collect(time_step, state)
    for update in range(1, UPDATES.value + 1):
        time_step, state = collect(time_step, state)
        loss = train().loss
        if update % 500 == 0 or update == UPDATES.value:
            print(
                f"update {update}: return {returns.result():.0f} while exploring, loss {loss:.3f}"
            )


if __name__ == "__main__":
    app.run(main)
