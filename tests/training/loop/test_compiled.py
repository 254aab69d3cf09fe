import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import EpsilonGreedyPolicy
from tf_agents.policies.q_policy import QPolicy
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.trajectories import restart, time_step_spec, trajectory

from tests import kernels, tensor_envs
from tests.training.loop.test_fused import specs
from tfa_ext import agents, environments, networks, replay_buffers
from tfa_ext.policies._keyed import keyed_twin
from tfa_ext.training import FusedLoop, Run


def loop_on(env, epsilon=0.3, jit_compile=True, **options):
    tf.keras.utils.set_random_seed(0)
    time_step, action = specs(env)
    agent = DqnAgent(
        time_step,
        action,
        QNetwork(time_step.observation, action, fc_layer_params=(8,)),
        tf.keras.optimizers.legacy.Adam(0.01),
        epsilon_greedy=epsilon,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    buffer = replay_buffers.SequenceReplayBuffer(
        agent.collect_data_spec, env.batch_size, thread_safe=False, seed=0
    )
    options = {"batch_size": 8, "warmup_steps": 10, "seed": 1, **options}
    return FusedLoop(env, agent, buffer, jit_compile=jit_compile, **options), agent, buffer


def outcome(name, chunks, **options):
    loop, agent, buffer = loop_on(environments.load(name, 2, max_episode_steps=7), **options)
    episodes = sum(loop.run(steps).episodes for steps in chunks)
    stored = tf.nest.flatten(buffer.gather_all())
    return loop.compiles, [episodes, loop.steps, loop.updates, *stored, *agent.policy.variables()]


@pytest.mark.quick
@pytest.mark.parametrize("updates_at_once", [1, 8])
def test_every_form_of_the_loop_does_the_same(updates_at_once):
    options = {"epsilon": 0.0, "updates_at_once": updates_at_once}
    nothing, wanted = outcome("tf/Alternation-v0", [60], jit_compile=False, **options)
    whole, in_xla = outcome("tf/Alternation-v0", [2, 24, 34], **options)
    around, in_turns = outcome("Alternation-v0", [18, 2, 40], **options)
    assert (nothing, whole) == ("nothing", "the whole loop")
    assert around == "all but the environment, which is written in Python"
    assert wanted[:3] == [8, 60, 50 // updates_at_once * updates_at_once]
    for expected, *found in zip(wanted, in_xla, in_turns, strict=True):
        np.testing.assert_allclose(found, [expected] * 2, atol=1e-4)


def test_a_cache_of_returns_trains_alike_under_xla():
    def outcome(jit_compile, thread_safe=False):
        tf.keras.utils.set_random_seed(0)
        env = environments.load("tf/Alternation-v0", 2, max_episode_steps=7)
        agent = agents.LambdaDqnAgent(*specs(env), lambda_="median", epsilon_greedy=0.0)
        # The ring wraps, so that draws must skip overwritten entries.
        buffer = replay_buffers.SequenceReplayBuffer(
            agent.collect_data_spec, 2, 24, thread_safe=thread_safe, seed=0
        )
        sizes = {"cache_size": 48, "block_size": 4, "batch_size": 16, "refresh_period": 20}
        cache = replay_buffers.LambdaReturnCache(
            buffer, agent, priorities="median", seed=0, **sizes
        )
        loop = FusedLoop(env, agent, cache, warmup_steps=10, jit_compile=jit_compile)
        loop.run(80)
        return loop.compiles, [loop.updates, *agent.policy.variables()]

    (_, plain), (compiles, compiled) = outcome(False), outcome(True)
    assert (compiles, plain[0]) == ("the whole loop", 12)
    for expected, found in zip(plain, compiled, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    with pytest.raises(ValueError, match="thread_safe=False"):
        outcome(True, thread_safe=True)


def test_exploration_follows_the_seed_and_not_the_chunks():
    def actions(chunks, seed):
        return outcome("tf/Alternation-v0", chunks, epsilon=1.0, seed=seed)[1][5].numpy()

    first = actions([400], 1)
    np.testing.assert_array_equal(first, actions([6, 394], 1))
    assert 0.4 < first.mean() < 0.6
    assert 0.4 < (first != actions([400], 2)).mean() < 0.6
    assert 0.35 < (first[0] != first[1]).mean() < 0.65


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_nan_from_a_compiled_task_is_named_and_not_stored(jit_compile):
    env = environments.load(tensor_envs.Counter, 2, spoils_at=9)
    loop, agent, buffer = loop_on(env, jit_compile=jit_compile)
    with pytest.raises(FloatingPointError, match="NaN or infinity in `observation`"):
        loop.run(100)
    assert buffer.gather_all().observation.numpy()[0, :, 0].tolist() == list(range(8))
    assert all(np.isfinite(variable).all() for variable in agent.policy.variables())


def test_a_nan_loss_stops_a_compiled_loop():
    env = environments.load(tensor_envs.Counter, 2)
    loop, *_ = loop_on(env, prepare=lambda rows: rows._replace(reward=rows.reward * np.nan))
    with pytest.raises(FloatingPointError, match="loss became NaN or infinite by step 12"):
        loop.run(100)


@pytest.mark.parametrize(
    ("observe", "why"),
    [
        (lambda now: tf.debugging.assert_less(now.reward, 5.0), "collect policy makes checks"),
        (lambda now: tf.random.uniform([]), "collect policy draws from `tf.random`"),
        (lambda now: tf.print(tf.strings.as_string(now.reward)[:0]), "XLA has no kernel for"),
    ],
)
def test_what_xla_would_refuse_or_change_stays_outside_it(observe, why):
    loop, *_ = loop_on(environments.load(tensor_envs.Counter, 2), observe=observe)
    loop.run(20)
    assert why in loop.compiles
    assert (loop.steps, loop.updates) == (20, 10)


def test_an_update_that_xla_refuses_late_leaves_no_false_transition():
    def prepare(rows):
        tf.print(tf.strings.as_string(rows.reward)[:0], end="")
        return rows

    env = environments.load("Alternation-v0", max_episode_steps=50)
    agent = agents.A2cAgent(*specs(env), hidden_sizes=(4,))
    buffer = replay_buffers.SequenceReplayBuffer(agent.collect_data_spec, 1, 20, thread_safe=False)
    loop = FusedLoop(env, agent, buffer, prepare=prepare, jit_compile=True)
    loop.run(3)
    loop.run(3)
    assert "no kernel" in loop.compiles
    rows = buffer.gather_all()
    assert rows.step_type[0].numpy().tolist() == [0, 1, 1, 0, 1, 1]
    assert rows.observation[0, :, 0].numpy().tolist() == [0, 0, 1, 0, 0, 1]


def test_an_update_that_draws_from_tf_random_follows_the_seed():
    def noisy(rows):
        return rows._replace(reward=rows.reward + tf.random.normal(tf.shape(rows.reward)))

    losses = []
    for _ in range(2):
        loop, *_ = loop_on(environments.load(tensor_envs.Counter, 2), prepare=noisy)
        losses.append(loop.run(20).mean_loss)
    assert losses[0] == losses[1]
    assert loop.compiles.startswith("nothing") and "tf.random" in loop.compiles


def test_a_wrapped_python_environment_is_a_tf_environment_too():
    loop, *_ = loop_on(TFPyEnvironment(environments.load("Alternation-v0", max_episode_steps=5)))
    assert loop.run(20)[::2] == (4, 5, 1)
    assert loop.compiles == "all but the environment, which calls Python"


def test_a_run_learns_on_a_plain_tf_environment():
    with Run("dqn", env=tensor_envs.Noise, num_envs=3, warmup_steps=100, verbose=False) as run:
        assert run.learn(900).evaluate().mean == 3


def test_a_run_on_a_compiled_task_resumes_and_exports(tmp_path):
    options = {"env": "tf/MemoryChain-4", "rnn_sizes": (16,), "cell": "lru", "verbose": False}
    with Run("recurrent_dqn", root_dir=tmp_path, sequence_length=16, **options) as run:
        run.learn(2000)
        assert run._live.loop.compiles == "the whole loop"
    with Run.load(tmp_path) as run:
        assert run.steps >= 2000
        evaluation = run.learn(6000).evaluate()
    assert (evaluation.mean, evaluation.success_rate) == (1, 1)


@pytest.mark.quick
def test_the_twin_of_a_stock_policy_explores_as_often_and_only_legally():
    spec = time_step_spec({"seen": tf.TensorSpec([1]), "mask": tf.TensorSpec([3], tf.int32)})
    action = BoundedTensorSpec((), tf.int64, 0, 2)
    network = QNetwork(spec.observation["seen"], action)
    split = {"observation_and_action_constraint_splitter": lambda o: (o["seen"], o["mask"])}
    stock = EpsilonGreedyPolicy(QPolicy(spec, action, network, **split), lambda: 0.4)
    now = restart({"seen": tf.ones([8000, 1]), "mask": tf.constant([[1, 0, 1]] * 8000)}, 8000)
    twin = keyed_twin(stock)
    wanted, got = (np.bincount(p.action(now).action, minlength=3) / 8000 for p in (stock, twin))
    assert twin is not stock and got[1] == 0
    np.testing.assert_allclose(got, wanted, atol=0.03)


def recurrent_dqn(time_step, action):
    network = networks.RecurrentQNetwork(time_step.observation, action, cell="lstm", rnn_size=4)
    # Only the plain update trims its rows, which changes those that head updates would draw.
    return agents.RecurrentDqnAgent(time_step, action, network, burn_in=2, head_updates=0)


SMALL = {"hidden_sizes": (4,), "seed": 0}


@pytest.mark.parametrize(
    "build",
    [
        recurrent_dqn,
        agents.LambdaDqnAgent,
        lambda *specs: agents.PqnAgent(*specs, num_epochs=1, num_minibatches=2, seed=0),
        lambda *specs: agents.RecurrentSacAgent(*specs, seed=0),
        lambda *specs: agents.PpoAgent(*specs, rnn_size=4, minibatch_size=16, **SMALL),
        lambda *specs: agents.TrpoAgent(*specs, fisher_ratio=0.5, **SMALL),
    ],
)
def test_an_update_under_the_users_xla_equals_the_plain_one(build):
    env = environments.load("tf/CartPole-v1", 4, 0)
    results = []
    for jit_compile in (False, True):
        tf.keras.utils.set_random_seed(0)
        agent = build(*specs(env))
        if not results:
            buffer = replay_buffers.SequenceReplayBuffer(agent.collect_data_spec, 4)
            now, state = env.reset(), agent.collect_policy.get_initial_state(4)
            for _ in range(8):
                step = agent.collect_policy.action(now, state)
                after, state = env.step(step.action), step.state
                buffer.add_batch(trajectory.from_transition(now, step, after))
                now = after
        # TRPO's sample and PPO's batches have one size here, as no episode has ended.
        assert not np.any(buffer.gather_all().is_boundary())
        loss = tf.function(agent.train, jit_compile=jit_compile, autograph=False)(
            buffer.gather_all()
        ).loss
        results.append([loss, *agent.policy.variables()])
    for plain, compiled in zip(*results, strict=True):
        np.testing.assert_allclose(compiled, plain, rtol=1e-3, atol=3e-4)


@pytest.mark.parametrize(
    ("agent", "settings", "compiles"),
    [
        (
            "dqn",
            {"buffer_device": "cpu:0", "priority_exponent": 0.5},
            "only updates, since the loop has variables on several",
        ),
        ("dqn", {"buffer_device": "cpu:1"}, "the whole loop"),
        ("ppo", {"num_envs": 2, "num_epochs": 1}, "the whole loop"),
    ],
)
def test_a_run_trains_on_a_second_device(agent, settings, compiles, exact_placement):
    settings = {"warmup_steps": 50, **settings} if agent == "dqn" else settings
    with tf.device("cpu:1"), Run(agent, env="tf/CartPole-v1", verbose=False, **settings) as run:
        loop = run._live.loop
        assert np.isfinite(loop.run(100).mean_loss)
        assert loop.compiles.startswith(compiles)
        assert {variable.device[-5:] for variable in run.agent.policy.variables()} == {"CPU:1"}


def test_a_python_environment_trains_on_the_device_that_the_run_was_built_for():
    with tf.device("cpu:1"):
        run = Run("dqn", "CartPole-v1", warmup_steps=50, buffer_device="cpu:1", verbose=False)
    assert np.isfinite(run._live.loop.run(100).mean_loss)
    assert run._live.loop.compiles.startswith("all but the environment")


def test_a_buffer_device_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match="buffer_device must be one of CPU:0, CPU:1"):
        Run("dqn", "CartPole-v1", buffer_device="gpu:3")


@pytest.mark.parametrize("build", [recurrent_dqn, agents.PpoAgent, agents.TrpoAgent])
def test_every_op_of_acting_and_updating_has_a_gpu_kernel(build):
    agent = build(*specs(environments.load("tf/CartPole-v1")))
    policy = agent.collect_policy

    def step(time_step, rows):
        return policy.action(time_step, policy.get_initial_state(4)), agent.train(rows)

    function = tf.function(step, autograph=False).get_concrete_function(
        tensor_spec.add_outer_dims_nest(agent.time_step_spec, [4]),
        tensor_spec.add_outer_dims_nest(agent.collect_data_spec, [4, 8]),
    )
    # Constants without one are the messages of assertions, which stay on the host.
    assert {node.op for node in kernels.without_gpu_kernel(function)} <= {"Const"}


@pytest.mark.parametrize(("kind", "said"), [(tf.keras.layers.Conv2D, 1), (networks.Conv2D, 0)])
def test_a_slow_convolution_is_named_with_its_cure(kind, said, recwarn):
    def encoder(spec):
        layers = tf.keras.layers
        return tf.keras.Sequential([layers.Reshape([2, 2, 1]), kind(2, 2), layers.Flatten()])

    with Run("dqn", "CartPole-v1", encoder=encoder, verbose=False) as run:
        run._trainer.loop.build()
    assert sum("networks.Conv2D" in str(warning.message) for warning in recwarn) == said
