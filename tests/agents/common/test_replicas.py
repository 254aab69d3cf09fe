"""Under MirroredStrategy and train.Learner, an update equals that of one device."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.train import learner
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext import agents, networks, replay_buffers, shapes

FLOATS = tf.TensorSpec([3])
CONTINUOUS = type(R.SPEC.action)([2], tf.float32, -2, 1)
SMALL = {"input_fc_layer_params": (), "rnn_size": 3, "output_fc_layer_params": (4,)}
ON_POLICY = {"hidden_sizes": (4,), "gradient_clipping": 0.3, "critic_l2": 0.1}


@pytest.fixture(scope="session")
def strategy():
    """One for all tests: a second strategy's collective ops would collide with the first's."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def sgd():
    """Adam would hide a gradient of the wrong size."""
    return tf.keras.optimizers.legacy.SGD(0.1)


def q_agent(kind, **options):
    network = networks.RecurrentQNetwork(FLOATS, R.SPEC.action, **SMALL)
    return kind(time_step_spec(FLOATS), R.SPEC.action, network, sgd(), **options)


def sac_agent():
    critic = networks.RecurrentCriticNetwork(FLOATS, CONTINUOUS, **SMALL)
    actor = networks.RecurrentActorNetwork(FLOATS, CONTINUOUS, **SMALL)
    return agents.RecurrentSacAgent(
        time_step_spec(FLOATS), CONTINUOUS, critic, actor, sgd(), sgd(), sgd(), seed=1
    )


def rehearsing_sac():
    actor = networks.RecurrentActorNetwork(FLOATS, CONTINUOUS, cell="lru", **SMALL)
    options = {"shared_memory": True, "memory_optimizer": sgd(), "head_updates": 2, "seed": 1}
    return agents.RecurrentSacAgent(
        time_step_spec(FLOATS), CONTINUOUS, None, actor, sgd(), sgd(), sgd(), **options
    )


def on_policy_agent(kind, **options):
    return kind(time_step_spec(FLOATS), R.SPEC.action, optimizer=sgd(), **ON_POLICY, **options)


BUILDERS = {
    "recurrent_dqn": lambda: q_agent(
        agents.RecurrentDqnAgent,
        gradient_clipping=0.3,
        target_update_tau=0.5,
        head_updates=0,
        diagnostics=agents.Diagnostics(),
    ),
    "rehearsing_sac": rehearsing_sac,
    "lambda_dqn": lambda: q_agent(agents.LambdaDqnAgent, target_update_period=2),
    "recurrent_sac": sac_agent,
    "a2c": lambda: on_policy_agent(agents.A2cAgent),
    "ppo": lambda: on_policy_agent(agents.PpoAgent, num_epochs=2),
    "trpo": lambda: on_policy_agent(agents.TrpoAgent, value_memory=2, shuffle_value_memory=False),
}


def padded_episodes(agent, lengths):
    episodes = [R.to_trajectory(R.episode(length, number=length)) for length in lengths]
    if agent.action_spec.dtype.is_floating:
        episodes = [rows._replace(action=np.sin(rows.observation[:, 1:])) for rows in episodes]
    return shapes.pad_and_stack(episodes)


def state_of(agent):
    return [v for v in agent.variables if v.dtype.is_floating and v.shape.is_fully_defined()]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.quick] * (n == "recurrent_dqn")) for n in BUILDERS]
)
def test_two_replicas_make_the_update_of_one_device(name, strategy, tmp_path):
    alone = BUILDERS[name]()
    with strategy.scope():
        mirrored = BUILDERS[name]()
    for source, copy in zip(state_of(alone), state_of(mirrored), strict=True):
        copy.assign(source)
    before = [variable.numpy() for variable in state_of(alone)]

    # One replica gets mostly padding, and also fewer rows and sequences.
    # Head updates draw rows by their place, which only batches of one width have in common.
    first = [1, 6] if name == "rehearsing_sac" else [1, 2]
    halves = [padded_episodes(alone, lengths) for lengths in (first, [5, 6, 4])]
    signature = tf.nest.map_structure(
        lambda field: tf.TensorSpec([None, None, *field.shape[2:]], field.dtype), halves[0]
    )

    def dataset():
        return tf.data.Dataset.from_generator(
            lambda: ((half, ()) for half in halves * 4), output_signature=(signature, ())
        )

    trainer = learner.Learner(
        str(tmp_path),
        mirrored.train_step_counter,
        mirrored,
        dataset,
        strategy=strategy,
        checkpoint_interval=10**6,
    )
    loss = trainer.run(iterations=2).loss
    for _ in range(2):
        expected = alone.train(padded_episodes(alone, [*first, 5, 6, 4])).loss

    assert mirrored.train_step_counter.numpy() == 2
    if alone._diagnostics:
        assert mirrored._diagnostics.take() == pytest.approx(alone._diagnostics.take(), rel=1e-3)
    np.testing.assert_allclose(loss, expected, rtol=1e-3)
    assert max(np.abs(old - new).max() for old, new in zip(before, state_of(alone))) > 0.01
    for wanted, variable in zip(state_of(alone), state_of(mirrored)):
        for copy in strategy.experimental_local_results(variable):
            np.testing.assert_allclose(copy, wanted, rtol=1e-3, atol=1e-4, err_msg=variable.name)


@pytest.mark.parametrize(
    "build",
    [
        lambda **options: replay_buffers.SequenceReplayBuffer(R.SPEC, 2, **options),
        lambda **options: replay_buffers.PrioritizedSequenceReplayBuffer(R.SPEC, 2, **options),
        lambda **options: replay_buffers.EpisodicReplayBuffer(R.SPEC, **options),
    ],
)
def test_a_buffer_stays_on_its_device_and_feeds_replicas(build, strategy):
    with strategy.scope():
        buffer = build(device="CPU:1")
        R.fill(buffer, [[3], [2]], 8)
        dataset = strategy.distribute_datasets_from_function(
            lambda _: buffer.as_dataset(sample_batch_size=4, num_steps=2)
        )
        experience, _ = next(iter(dataset))
    assert [part.shape for part in experience.reward.values] == [(4, 2)] * 2
    assert {variable.device[-5:] for variable in buffer._saved.values()} == {"CPU:1"}
