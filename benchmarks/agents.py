"""Updates and whole loops, ours and stock at equal sizes. Prints one JSON line of microseconds."""

import json
import sys
from typing import Any

from benchmarks._measure import microseconds
from tfa_ext import agents, environments, networks, replay_buffers, training

import tensorflow as tf
from tf_agents.agents import DqnAgent, SacAgent
from tf_agents.agents.ddpg.critic_rnn_network import CriticRnnNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment, suite_gym
from tf_agents.networks.actor_distribution_rnn_network import ActorDistributionRnnNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import from_spec
from tf_agents.utils import common

# The environment, the batch size and the rows of a sequence.
TASKS = {
    "dqn": ("CartPole-v1", 64, 2),
    "recurrent_dqn": ("CartPole-v1", 32, 32),
    "recurrent_sac": ("Pendulum-v1", 32, 32),
}
LAYERS = {"input_fc_layer_params": (64,), "output_fc_layer_params": (64,)}
LSTM = {"cell": "lstm", "rnn_size": 64}
# Stock does not normalise.
PLAIN = {"normalize_observations": False, "normalize_values": False, "head_updates": 0}


def build(task: str, ours: bool, env: Any) -> Any:
    """Both sides get the same, fastest, Adam."""
    time_step, action = from_spec(env.time_step_spec()), from_spec(env.action_spec())
    specs, adam = (time_step.observation, action), tf.keras.optimizers.legacy.Adam
    shared = {"gamma": 0.99, "train_step_counter": tf.Variable(0, dtype=tf.int64)}
    if task == "dqn":
        network = QNetwork(*specs, fc_layer_params=(64, 64))
        return DqnAgent(time_step, action, network, adam(), target_update_period=100, **shared)
    shared.update(PLAIN if ours else {})
    if task == "recurrent_dqn":
        kind = agents.RecurrentDqnAgent if ours else DqnAgent
        if ours:
            network = networks.RecurrentQNetwork(*specs, **LSTM, **LAYERS)
        else:
            network = QRnnNetwork(*specs, lstm_size=(64,), **LAYERS)
        return kind(time_step, action, network, adam(), target_update_tau=0.02, **shared)
    if ours:
        actor = networks.RecurrentActorNetwork(*specs, **LSTM, **LAYERS)
        critic = networks.RecurrentCriticNetwork(*specs, **LSTM, **LAYERS)
    else:
        actor = ActorDistributionRnnNetwork(
            *specs, lstm_size=(64,), continuous_projection_net=TanhNormalProjectionNetwork, **LAYERS
        )
        critic = CriticRnnNetwork(
            specs,
            observation_fc_layer_params=None,
            action_fc_layer_params=None,
            joint_fc_layer_params=(64,),
            lstm_size=(64,),
            output_fc_layer_params=(64,),
        )
    kind = agents.RecurrentSacAgent if ours else SacAgent
    return kind(time_step, action, critic, actor, adam(), adam(), adam(), **shared)


def stock(task: str) -> dict[str, float]:
    """The tutorial's loop: a driver and `train`, each in `common.function`, and a prefetch."""
    name, batch_size, rows = TASKS[task]
    env = TFPyEnvironment(suite_gym.load(name))
    agent = build(task, False, env)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 1, 100_000)
    collect = common.function(DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch]).run)
    train, carried = (
        common.function(agent.train),
        [env.reset(), agent.collect_policy.get_initial_state(1)],
    )
    for _ in range(200):
        carried[:] = collect(*carried)
    batches = iter(buffer.as_dataset(batch_size, rows, num_parallel_calls=3).prefetch(3))

    def step() -> None:
        carried[:] = collect(*carried)
        train(next(batches)[0])

    batch = next(batches)[0]
    return {task: microseconds(step), f"{task}, update": microseconds(lambda: train(batch))}


def fused(task: str, updates_at_once: int) -> dict[str, float]:
    name, batch_size, rows = TASKS[task]
    env = environments.load(name, seed=0)
    agent = build(task, True, env)
    # Windows that cross episodes are full, so no work is saved on padding.
    buffer = replay_buffers.TFUniformReplayBuffer(
        agent.collect_data_spec, 1, 100_000, thread_safe=False
    )
    loop = training.FusedLoop(
        env,
        agent,
        buffer,
        batch_size=batch_size,
        num_steps=rows,
        warmup_steps=200,
        updates_at_once=updates_at_once,
        jit_compile=task == "dqn",
    )
    loop.run(210)
    steps = 400 if task == "dqn" else 10
    figures = {task: microseconds(lambda: loop.run(steps), steps)}
    if task != "dqn":
        train, (batch, _) = common.function(agent.train), buffer.sample(batch_size, rows)
        figures[f"{task}, update"] = microseconds(lambda: train(batch))
    return figures


if __name__ == "__main__":
    side, task, *rest = sys.argv[1:]
    print(json.dumps(stock(task) if side == "stock" else fused(task, int(rest[0]))))
