"""A mask holds in entropies and targets, and values of several integers are their parts' mean."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import Trajectory, time_step_spec

from tfa_ext import agents, networks
from tfa_ext._tf import _actions

SPEC = {"x": tf.TensorSpec([1]), "mask": tf.TensorSpec([4])}
ACTION = BoundedTensorSpec((), tf.int32, 0, 3)
SPLIT = {"observation_and_action_constraint_splitter": lambda seen: (seen["x"], seen["mask"])}


def experience(mask):
    observation = {"x": tf.zeros([1, 3, 1]), "mask": tf.constant([[mask] * 3], tf.float32)}
    steps, ones = tf.constant([[0, 1, 1]]), tf.ones([1, 3])
    return Trajectory(steps, observation, 0 * steps, (), tf.ones_like(steps), 0 * ones, ones)


@pytest.mark.parametrize("mask", [[1, 0, 0, 0], [1, 0, 1, 0], [1, 1, 1, 1]])
def test_an_on_policy_entropy_counts_only_legal_actions(mask):
    agent = agents.PpoAgent(time_step_spec(SPEC), ACTION, hidden_sizes=(), **SPLIT)
    rows = experience(mask)
    agent._normalizer.update(rows, tf.ones([1, 3], tf.bool))
    assert float(agent.loss(rows).extra.entropy) == pytest.approx(np.log(sum(mask)), abs=1e-6)


def test_soft_targets_and_the_target_entropy_count_only_legal_actions():
    sizes = {"input_fc_layer_params": (), "rnn_size": (), "output_fc_layer_params": ()}
    critics = [networks.RecurrentCriticNetwork(SPEC["x"], ACTION, **sizes) for _ in "ab"]
    for critic in critics:
        critic.create_variables()
        critic.weights[-1].assign([1.0, 100.0, 3.0, 100.0])
    agent = agents.RecurrentSacAgent(
        time_step_spec(SPEC),
        ACTION,
        critics[0],
        networks.RecurrentActorNetwork(SPEC["x"], ACTION, **sizes),
        critic_network_2=critics[1],
        stored_state=False,
        gamma=1.0,
        initial_log_alpha=-1.0,
        n_step_update=1,
        normalize_values=False,
        entropy_in_targets=True,
        **SPLIT,
    )
    losses, entropy = agent.loss(experience([1, 0, 1, 0])).extra, np.log(2)
    target = (1 + 3) / 2 + np.exp(-1) * entropy
    assert losses.critic_loss.numpy() == pytest.approx((target - 1) ** 2, rel=1e-5)
    assert losses.alpha_loss.numpy() == pytest.approx(-(1 - 0.7) * entropy, rel=1e-5)


def test_the_best_of_several_integers_is_the_best_legal_combination():
    sizes, random = (2, 4, 3), np.random.default_rng(0)
    values, mask = np.float32(random.normal(size=(20, 9))), random.random((20, 9)) < 0.6
    mask[:, [0, 3, 8]] = True
    tensors = tf.constant(values), tf.constant(mask)
    best = _actions.best(*tensors, sizes)
    found = _actions.highest(*tensors, sizes), _actions.select(tensors[0], best, sizes)
    for row in range(20):
        worth = {
            action: values[row, np.add(action, [0, 2, 6])].mean()
            for action in itertools.product(*map(range, sizes))
            if mask[row, np.add(action, [0, 2, 6])].all()
        }
        assert tuple(best[row].numpy()) == max(worth, key=worth.get)
        np.testing.assert_allclose([each[row] for each in found], max(worth.values()), atol=1e-6)
