"""Diagnostics, and stock's two summary switches."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext import agents, networks, shapes
from tfa_ext.agents import _stock
from tfa_ext.networks._control import Critic

TIME_STEP = time_step_spec(R.SPEC.observation)
SPECS = R.SPEC.observation, R.SPEC.action
TINY = {"input_fc_layer_params": (), "rnn_size": (), "output_fc_layer_params": (4,)}
DATA = shapes.pad_and_stack([R.to_trajectory(R.episode(n, number=n)) for n in (2, 6)])
VALID = shapes.valid_mask(DATA).numpy()
TWO_NORMS = {"actor_gradient_norm", "critic_gradient_norm"}
ON_POLICY = {"value_mean", "entropy", "explained_variance", "learning_rate", "kl"}


def sgd(**options):
    return tf.keras.optimizers.legacy.SGD(0.5, **options)


def distance(before, variables):
    return np.sqrt(sum(np.sum((old - new.numpy()) ** 2) for old, new in zip(before, variables)))


@pytest.mark.quick
@pytest.mark.parametrize("jit_compile", [False, True])
def test_means_are_of_what_a_loop_recorded_since_the_last_take(jit_compile):
    diagnostics = agents.Diagnostics()

    @tf.function(jit_compile=jit_compile)
    def run(count):
        for index in tf.range(count):
            diagnostics.record(index=index, broken=float("nan"))
        diagnostics.record(once=7)

    run(tf.constant(4))
    means = diagnostics.take()
    assert np.isnan(means.pop("broken"))
    assert means == {"index": 1.5, "once": 7}
    run(tf.constant(0))
    assert diagnostics.take() == {"once": 7}
    assert diagnostics.take() == {}


def test_what_cannot_be_recorded_is_refused():
    diagnostics = agents.Diagnostics()
    with pytest.raises(ValueError, match=r"errors has shape \(2,\)"):
        diagnostics.record(errors=[1.0, 2.0])
    with pytest.raises(ValueError, match="holds 64 names"):
        diagnostics.record(**{f"name_{index}": 0 for index in range(65)})
    assert diagnostics.take() == {}


@pytest.mark.quick
@pytest.mark.parametrize("kind", [DqnAgent, agents.RecurrentDqnAgent, agents.LambdaDqnAgent])
def test_q_agents_report_real_transitions_and_the_unclipped_gradient(kind):
    diagnostics = agents.Diagnostics()
    network = networks.RecurrentQNetwork(
        *SPECS, **{**TINY, "rnn_size": 2 * (kind is DqnAgent) or ()}
    )
    if kind is DqnAgent:
        optimizer = sgd(gradient_transformers=[diagnostics.gradient_norm()])
        options = {"td_errors_loss_fn": diagnostics.squared_error}
    else:
        optimizer, options = sgd(), {"diagnostics": diagnostics, "gradient_clipping": 0.01}
        options["normalize_observations"] = False
    if kind is agents.RecurrentDqnAgent:
        options["normalize_values"] = False
    agent = kind(TIME_STEP, R.SPEC.action, network, optimizer, **options)
    assert not any("diagnostics" in variable.name for variable in agent.variables)
    values = network(DATA.observation, DATA.step_type)[0].numpy()
    taken = np.take_along_axis(values, DATA.action.numpy()[..., None], 2)[..., 0]
    with tf.GradientTape() as tape:
        loss = agent._loss(DATA, weights=None).loss
    assert diagnostics.take() == {}
    norm = tf.linalg.global_norm(tape.gradient(loss, network.trainable_variables))
    diagnostics.take()

    errors = tf.function(agent.train, autograph=False)(DATA).extra.td_error.numpy()
    expected = {
        "q_mean": taken[VALID].mean(),
        "td_error": np.abs(errors[VALID[:, :-1]]).mean(),
        "gradient_norm": float(norm),
    }
    assert diagnostics.take() == pytest.approx(expected, rel=1e-4)


def test_squared_error_counts_under_xla_and_lets_its_graph_be_freed():
    diagnostics, values = agents.Diagnostics(), tf.Variable([1.0, 3.0, 50.0])

    def gradient():
        with tf.GradientTape() as tape:
            loss = diagnostics.squared_error(tf.zeros(3), values) * [1, 1, 0]
        return tape.gradient(loss, values)

    compiled = tf.function(gradient, jit_compile=True)
    np.testing.assert_allclose(compiled(), [2, 6, 0])
    assert diagnostics.take() == {"q_mean": 2, "td_error": 2}
    graph = weakref.ref(compiled.get_concrete_function().graph)
    del compiled
    gc.collect()
    assert graph() is None


def test_on_policy_figures_match_their_definitions():
    diagnostics = agents.Diagnostics()
    agent = agents.ReinforceAgent(
        TIME_STEP,
        R.SPEC.action,
        optimizer=sgd(),
        hidden_sizes=(4,),
        normalize_observations=False,
        normalize_returns=False,
        diagnostics=diagnostics,
    )
    agent.train(DATA)
    diagnostics.take()
    before, _ = agent._assess(DATA, 1.0)
    values, targets = agent._values(before).numpy()[VALID], before.targets.numpy()[VALID]
    variables = [*agent._actor.trainable_variables, *agent._critic.trainable_variables]
    weights = [variable.numpy() for variable in variables]
    entropy = agent.train(DATA).extra.entropy
    change = (agent._assess(DATA, 1.0)[0].log_prob - before.log_prob).numpy()[VALID]
    expected = {
        "value_mean": values.mean(),
        "entropy": float(entropy),
        "explained_variance": 1 - np.var(targets - values) / np.var(targets),
        "learning_rate": 0.5,
        "kl": np.mean(np.expm1(change) - change),
        "gradient_norm": distance(weights, variables) / 0.5,
    }
    assert diagnostics.take() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "names", "summary"),
    [
        (agents.TrpoAgent, ON_POLICY | TWO_NORMS, "advantages/mean"),
        (agents.PpoAgent, ON_POLICY | {"gradient_norm"}, "advantages/mean"),
        (
            agents.RecurrentSacAgent,
            {"q_mean", "td_error", "entropy", "temperature"} | TWO_NORMS,
            "td_error/mean",
        ),
    ],
)
def test_agents_report_and_write_summaries(kind, names, summary, tmp_path):
    diagnostics = agents.Diagnostics()
    options = {"hidden_sizes": (4,), "jit_compile": True}
    if kind is agents.RecurrentSacAgent:
        options = {
            "critic_network": networks.RecurrentCriticNetwork(*SPECS, **TINY),
            "actor_network": networks.RecurrentActorNetwork(*SPECS, **TINY),
        }
    switches = {"debug_summaries": True, "summarize_grads_and_vars": True}
    agent = kind(TIME_STEP, R.SPEC.action, diagnostics=diagnostics, **switches, **options)
    writer = tf.summary.create_file_writer(str(tmp_path))
    with writer.as_default():
        agent.train(DATA)
    writer.close()
    means = diagnostics.take()
    assert set(means) == names
    assert np.isfinite(list(means.values())).all()
    events = tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir())))
    tags = [value.tag for event in events for value in event.summary.value]
    for wanted in (summary, "_gradient_norm", "_value_norm"):
        assert any(wanted in tag for tag in tags), wanted


@pytest.mark.quick
def test_stock_sac_reports():
    """This also guards `SacAgent._actions_and_log_probs`, which is private."""
    diagnostics, action = agents.Diagnostics(), BoundedTensorSpec([1], tf.float32, -1, 1)
    agent = _stock.Sac(
        TIME_STEP,
        action,
        critic_network=Critic(R.SPEC.observation, action, (4,)),
        actor_network=networks.RecurrentActorNetwork(R.SPEC.observation, action, **TINY),
        actor_optimizer=sgd(),
        critic_optimizer=sgd(),
        alpha_optimizer=sgd(),
        initial_log_alpha=-1.0,
        diagnostics=diagnostics,
    )
    pairs = tf.nest.map_structure(lambda field: field[:, :2], DATA)
    extra = agent.train(pairs._replace(action=tf.zeros([2, 2, 1]))).extra
    means = diagnostics.take()
    assert set(means) == {"q_mean", "td_error", "entropy", "temperature"} | TWO_NORMS
    assert means["temperature"] == pytest.approx(np.exp(-1))
    assert means["td_error"] == pytest.approx(np.mean(extra.priorities), rel=1e-5)


def test_each_object_gets_its_own_errors_eagerly_and_in_graphs():
    values = tf.Variable([1.0, 2.0])

    def descend(diagnostics, target):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(diagnostics.squared_error(tf.fill([2], target), 1 * values))
        return tape.gradient(loss, values)

    objects = [agents.Diagnostics() for _ in range(4)]
    for index, diagnostics in enumerate(objects):
        (descend if index % 2 else tf.function(descend))(diagnostics, -float(index))
    expected = [{"q_mean": 1.5, "td_error": 1.5 + index} for index in range(4)]
    assert [diagnostics.take() for diagnostics in objects] == expected
