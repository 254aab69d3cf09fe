"""RecurrentSacAgent under a stock driver, on a pendulum that shows only its velocity."""

from tfa_ext import agents, environments

import tensorflow as tf
from absl import app, flags
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.utils import common

ENV = flags.DEFINE_string("env", "Pendulum-V", "An environment with float or discrete actions.")
STEPS = flags.DEFINE_integer("steps", 50_000, "Steps, with an update after every 32.")
SEED = flags.DEFINE_integer("seed", 0, "Seeds the environments and the agent.")
ENVS, STEPS_AN_UPDATE = 8, 32


def main(_: list[str]) -> None:
    tf.keras.utils.set_random_seed(SEED.value)
    # The wrapper shows the memory which actions were taken.
    batch = environments.load(ENV.value, ENVS, SEED.value)
    env = TFPyEnvironment(environments.PreviousActionRewardWrapper(batch))
    agent = agents.RecurrentSacAgent(env.time_step_spec(), env.action_spec())
    buffer = agent.make_buffer(ENVS)
    driver = DynamicStepDriver(
        env, agent.collect_policy, [buffer.add_batch], num_steps=STEPS_AN_UPDATE
    )
    collect = common.function(driver.run)
    train = common.function(lambda: agent.train(buffer.sample()[0]).loss)

    # Pass both back in, or the driver zeroes the state in the middle of an episode.
    time_step, state = env.reset(), agent.collect_policy.get_initial_state(ENVS)
    for _ in range(STEPS.value // STEPS_AN_UPDATE):
        time_step, state = collect(time_step, state)
        loss = train()

    returns = AverageReturnMetric(batch_size=ENVS, buffer_size=50)
    greedy = DynamicEpisodeDriver(env, agent.policy, [returns], num_episodes=50)
    common.function(greedy.run)(env.reset())
    print(f"return {returns.result():.2f}, loss {loss:.3f}")


if __name__ == "__main__":
    app.run(main)
