"""A served policy can be overruled, can draw, and tells what its action was chosen by."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.trajectories import TimeStep, from_transition, restart

from tests.training.test_portable import task
from tfa_ext import agents, environments
from tfa_ext.training import Run
from tfa_ext.training._evaluation.predictor import Predictor

SEEN = np.float32([[0.5, -0.5, 0.1], [-0.9, 0.2, 0.7]])
MANY = 4000
SEVERAL = spaces.MultiDiscrete([2, 3], start=[1, -1])
MIXED = spaces.Tuple([SEVERAL, spaces.Box(np.float32([0, 1]), np.float32([4, 1]))])


def predicting(agent, env, compiles=False, **settings):
    """With random weights, since some heads start at zero."""
    run = Run(agent, env, verbose=False, hidden_sizes=(8,), num_envs=1, **settings)
    for variable in run.policy.trainable_variables:
        variable.assign_add(tf.random.stateless_normal(variable.shape, [1, 2], stddev=0.3))
    run.agent.initialize()
    predictor = Predictor(run.policy, False, (), compiles)
    return run, functools.partial(predictor.predict, state=None, reward=None, episode_start=None)


@pytest.fixture(scope="module")
def mixed():
    return predicting("ppo", task(MIXED), previous_action_reward=True)


def test_an_overruled_policy_acts_as_the_agent_would_after_that_action(mixed):
    run, predict = mixed
    own, state = predict(SEEN)
    applied = np.array([[2, 1], [1, -1]]), np.float32([[3.5, 1], [0.25, 1]])
    told, _ = predict(SEEN, state=state, reward=0, previous_action=applied)
    adapter = run._live.components.adapter
    seen = {"observation": SEEN, "previous_reward": np.zeros(2, np.float32)}
    seen["previous_action"] = np.array([[1, 2], [0, 0]]), np.float32([[3.5], [0.25]])
    step = TimeStep(tf.ones(2, tf.int32), tf.zeros(2), tf.ones(2), seen)
    wanted = adapter.code.decode(run.agent.policy.action(step, ()).action)
    np.testing.assert_allclose(told[1], wanted[1], atol=1e-5)
    untold, _ = predict(SEEN, state=state, reward=0)
    assert not np.allclose(told[1], untold[1], atol=1e-3)
    same, _ = predict(SEEN, state=state, reward=0, previous_action=own)
    np.testing.assert_allclose(same[1], untold[1], atol=1e-5)


@pytest.mark.parametrize(
    ("applied", "message"),
    [
        (([[3, 0]] * 2, [[1, 1]] * 2), "holds 3"),
        (([[1, 0]] * 2, [[np.nan, 1]] * 2), "holds NaN"),
        (([1, 0], [1, 1]), "each of 2 observations"),
        (1, "needs the fields"),
    ],
)
def test_an_impossible_previous_action_is_refused(mixed, applied, message):
    _, predict = mixed
    with pytest.raises(ValueError, match=message):
        predict(SEEN, state=predict(SEEN)[1], previous_action=applied)


def test_draws_follow_the_scores(mixed):
    _, predict = mixed
    rows = np.repeat(SEEN[:1], MANY, 0)
    (integers, floats), _, scores = predict(rows, deterministic=False, with_scores=True)
    shares = [np.bincount(column) / MANY for column in (integers - SEVERAL.start).T]
    np.testing.assert_allclose(scores["probabilities"][0], np.concatenate(shares), atol=0.03)
    edges = scores["low"][0, 0], scores["high"][0, 0]
    np.testing.assert_allclose(np.quantile(floats[:, 0], [0.05, 0.95]), edges, atol=0.2)
    again, _, _ = predict(rows, deterministic=False, with_scores=True)
    assert (again[0] != integers).any()


def test_a_squashed_actors_draws_follow_its_scores():
    _, predict = predicting("sac", task(spaces.Box(2, 6, (1,))))
    drawn, _, scores = predict(np.repeat(SEEN[:1], MANY, 0), deterministic=False, with_scores=True)
    inside = (scores["low"] < drawn) & (drawn < scores["high"])
    assert inside.mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("agent", ["dqn", "pqn"])
def test_the_greedy_action_has_the_highest_value_and_a_masked_one_has_none(agent):
    run, predict = predicting(agent, task(spaces.Discrete(3, start=-1), 3))
    seen = {"Seen": SEEN, "action_mask": [[1, 0, 1], [1, 1, 1]]}
    action, _, scores = predict(seen, with_scores=True, deterministic=False)
    assert np.isneginf(scores["values"]).tolist() == [[False, True, False], [False] * 3]
    assert action.tolist() == (scores["values"].argmax(1) - 1).tolist()
    fields = {"Seen": SEEN, "action_mask": np.int32(seen["action_mask"])}
    told = run.policy.distribution(restart(fields, 2), run.policy.get_initial_state(2)).action
    assert told.mode().numpy().tolist() == action.tolist()


def test_the_values_are_the_agents_own_and_compiling_changes_none():
    run, predict = predicting(
        "recurrent_dqn", task(spaces.Discrete(3)), True, previous_action_reward=False
    )
    first, policy = restart(tf.constant(SEEN), 2), run.agent.collect_policy
    rows = from_transition(first, policy.action(first, policy.get_initial_state(2)), first)
    wanted = run.agent.q_values(tf.nest.map_structure(lambda field: field[:, None], rows))[:, 0]
    np.testing.assert_allclose(predict(SEEN, with_scores=True)[2]["values"], wanted, atol=1e-4)
    one = predict(SEEN[0], with_scores=True)[2]["values"]
    np.testing.assert_allclose(one, wanted[0], atol=1e-4)


def test_one_row_is_served_also_where_xla_lacks_an_op():
    def through_text(seen):
        return tf.strings.to_number(tf.strings.as_string(seen))

    def encoder(spec):
        return tf.keras.layers.Lambda(through_text)

    _, predict = predicting("dqn", task(spaces.Discrete(3)), True, encoder=encoder)
    assert predict(SEEN[0])[0] == predict(SEEN)[0][0]


def test_a_policy_without_scores_says_so():
    _, predict = predicting("ddpg", task(spaces.Box(-1, 1, (1,))))
    with pytest.raises(ValueError, match="no values or distribution"):
        predict(SEEN, with_scores=True)


def test_an_on_policy_agents_distribution_is_the_one_that_it_draws_from():
    env = environments.load(task(spaces.Discrete(3)))
    agent = agents.PpoAgent(env.time_step_spec(), env.action_spec())
    for variable in agent.policy.trainable_variables:
        variable.assign_add(tf.random.stateless_normal(variable.shape, [1, 2], stddev=0.3))
    step = restart(tf.constant(np.repeat(SEEN[:1], MANY, 0)), MANY)
    raw = agent.collect_policy.distribution(step).action.probs_parameter()[0]
    far = restart(tf.constant(0.1 * SEEN[:, None] - 1), 2)
    rows = from_transition(far, agent.collect_policy.action(step)._replace(info=()), far)
    agent._normalizer.update(rows, tf.ones([2, 1], tf.bool))
    told = agent.collect_policy.distribution(step).action.probs_parameter()[0]
    shares = np.bincount(agent.collect_policy.action(step).action, minlength=3) / MANY
    np.testing.assert_allclose(told, shares, atol=0.03)
    assert not np.allclose(raw, shares, atol=0.05)
