"""memorax's side of `whole_loops`: python -m benchmarks.memorax_loops r2d2_lstm|r2d2_lru|ppo"""

import importlib.util
import json
import sys
from typing import Any

from benchmarks._measure import on_one_core, steps_a_second
from benchmarks.whole_loops import (
    BATCH,
    BUFFER,
    EPOCHS,
    MINIBATCHES,
    ROLLOUT,
    WIDTH,
    WINDOW,
    steps_in_a_round,
)

WARM_UP = 2048


def r2d2(cell: str, task: Any) -> Any:
    import flax.linen as nn
    import optax
    from memorax import algorithms, buffers, networks

    if cell == "lstm":
        memory = networks.RNN(nn.OptimizedLSTMCell(WIDTH))
    else:
        # Its size counts complex numbers.
        memory = networks.Memoroid(networks.LRUCell(WIDTH, WIDTH // 2))
    encoder = networks.FeatureExtractor(networks.MLP((WIDTH,)))
    settings = algorithms.R2D2Config(
        name="r2d2",
        learning_rate=1e-3,
        num_envs=16,
        num_eval_envs=1,
        buffer_size=BUFFER,
        gamma=0.99,
        tau=0.05,
        target_network_frequency=1,
        batch_size=BATCH,
        start_e=0.1,
        end_e=0.1,
        exploration_fraction=1.0,
        learning_starts=WARM_UP,
        train_frequency=16,
        burn_in_length=0,
        sequence_length=WINDOW,
        n_step=3,
    )
    buffer = buffers.make_prioritised_episode_buffer(
        BUFFER, WINDOW, BATCH, WINDOW, add_sequences=True, add_batch_size=16, priority_exponent=0.9
    )
    return algorithms.R2D2(
        settings,
        *task,
        networks.Network(encoder, memory, networks.heads.DiscreteQNetwork(2)),
        optax.chain(optax.clip_by_global_norm(10.0), optax.adam(1e-3)),
        buffer,
        optax.constant_schedule(0.1),
        optax.constant_schedule(0.6),
    )


def ppo(num_envs: int, task: Any) -> Any:
    import flax.linen as nn
    import optax
    from memorax import algorithms, networks

    def network(head: Any) -> Any:
        layers = networks.MLP((WIDTH, WIDTH), nn.tanh)
        return networks.Network(networks.FeatureExtractor(layers), head=head)

    settings = algorithms.PPOConfig(
        name="ppo",
        num_envs=num_envs,
        num_eval_envs=1,
        num_steps=ROLLOUT,
        gamma=0.99,
        gae_lambda=0.95,
        num_minibatches=MINIBATCHES,
        update_epochs=EPOCHS,
        normalize_advantage=False,
        clip_coef=0.2,
        clip_vloss=False,
        ent_coef=0.0,
        vf_coef=0.25,
    )
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4))
    actor, critic = network(networks.heads.Categorical(2)), network(networks.heads.VNetwork())
    return algorithms.PPO(settings, *task, actor, critic, optimizer, optimizer)


def speed(loop: str, num_envs: str = "64") -> float:
    import jax
    from memorax.environments import environment

    task = environment.make("gymnax::CartPole-v1")
    agent = ppo(int(num_envs), task) if loop == "ppo" else r2d2(loop.removeprefix("r2d2_"), task)
    key, state = agent.init(jax.random.key(0))
    if loop != "ppo":
        key, state = agent.warmup(key, state, WARM_UP)
    steps = steps_in_a_round(loop)

    def train() -> int:
        nonlocal key, state
        key, state, _ = jax.block_until_ready(agent.train(key, state, steps))
        return steps

    return steps_a_second(train)


if __name__ == "__main__":
    on_one_core()
    print(
        json.dumps({"speed": speed(*sys.argv[1:])} if importlib.util.find_spec("memorax") else {})
    )
