"""Prioritized replay for the stock DqnAgent, with no server: windows of two rows."""

from tfa_ext import environments
from tfa_ext.replay_buffers import PrioritizedSequenceReplayBuffer

import tensorflow as tf
from absl import app, flags
from tf_agents.agents import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.networks.q_network import QNetwork
from tf_agents.utils import common

STEPS = flags.DEFINE_integer("steps", 10_000, "Environment steps, each with one update.")


def main(_: list[str]) -> None:
    tf.keras.utils.set_random_seed(0)
    env = TFPyEnvironment(environments.load("CartPole-v1", seed=0))
    updates = tf.Variable(0, dtype=tf.int64)
    agent = DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64)),
        tf.keras.optimizers.Adam(1e-3),
        gamma=0.99,
        target_update_tau=0.02,
        td_errors_loss_fn=common.element_wise_squared_loss,
        train_step_counter=updates,
    )
    agent.initialize()

    buffer = PrioritizedSequenceReplayBuffer(
        agent.collect_data_spec,
        batch_size=env.batch_size,
        max_length=100_000,
        priority_exponent=0.6,
        # The correction for biased sampling grows to be complete by the end.
        importance_exponent=lambda: 0.4 + 0.6 * tf.cast(updates, tf.float32) / STEPS.value,
    )
    returns = AverageReturnMetric()
    observers = [buffer.add_batch, returns]
    common.function(DynamicStepDriver(env, agent.collect_policy, observers, num_steps=200).run)()
    driver = DynamicStepDriver(env, agent.collect_policy, observers)

    @common.function
    def collect_and_train() -> tf.Tensor:
        driver.run()
        experience, info = buffer.sample(64, num_steps=2)
        loss, extra = agent.train(experience, weights=info.weights)
        buffer.update_priorities(info.keys, tf.abs(extra.td_error))
        return loss

    for step in range(1, STEPS.value + 1):
        loss = collect_and_train()
        if step % 1000 == 0 or step == STEPS.value:
            print(f"step {step}: return {returns.result():.0f} while exploring, loss {loss:.3f}")


if __name__ == "__main__":
    app.run(main)
