import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tests.agents.q.test_lambda_dqn import ACTION, BOARD, WINDOWS, naive_returns
from tfa_ext import networks
from tfa_ext.agents import PqnAgent

SPECS = time_step_spec(BOARD), ACTION
DATA = R.to_trajectory(WINDOWS)
DATA = DATA._replace(action=DATA.action % 3)


def test_the_loss_is_that_of_a_naive_loop_on_the_online_network():
    agent = PqnAgent(
        *SPECS, lambda_=0.7, gamma=0.9, reward_scale_factor=2.0, normalize_observations=False
    )
    q = 2 * agent.q_values(tf.nest.map_structure(tf.constant, DATA)).numpy()
    returns = [
        naive_returns(rows, values, True, actions, 0.7, False)
        for rows, values, actions in zip(WINDOWS, q, DATA.action)
    ]
    errors = returns - np.take_along_axis(q, DATA.action[..., None], -1)[:, :-1, 0]
    weights = np.arange(5.0)
    loss, extra = agent.train(DATA, weights)
    np.testing.assert_allclose(extra.td_error, np.nan_to_num(errors), rtol=1e-4, atol=1e-4)
    assert float(loss) == pytest.approx(np.nanmean(weights[:, None] * errors**2), rel=1e-4)
    assert agent.loss(DATA, weights).loss < loss


@pytest.mark.parametrize(("rnn_size", "steps"), [((), 7), (4, 5)])
def test_each_pass_takes_every_transition_once_with_its_first_return(rnn_size, steps):
    seen = []

    class Noting(PqnAgent):
        def _regress(self, rows, returns, valid, weights=1.0):
            tf.numpy_function(lambda some: seen.append(some) or 0, [returns[valid]], tf.int64)
            return super()._regress(rows, returns, valid, weights)

    network = networks.RecurrentQNetwork(BOARD, ACTION, rnn_size=rnn_size)
    agent = Noting(*SPECS, network, num_epochs=2, num_minibatches=7, normalize_observations=False)
    returns, errors = agent.compute_returns(DATA)
    agent.train(DATA)
    assert len(seen) == agent.train_step_counter == 2 * steps
    for epoch in (seen[:steps], seen[steps:]):
        np.testing.assert_allclose(
            np.sort(np.concatenate(epoch)), np.sort(returns[errors != 0]), 1e-5
        )


def test_layer_norm_matches_keras():
    network = networks.RecurrentQNetwork(
        BOARD, ACTION, None, (), (), "lstm", (64,), layer_norm=True
    )
    network.create_variables()
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=w.shape) for w in network.get_weights()]
    network.set_weights(weights)
    layers = tf.keras.layers
    plain = [
        layers.Dense(64),
        layers.LayerNormalization(epsilon=1e-5),
        layers.ReLU(),
        layers.Dense(3),
    ]
    plain = tf.keras.Sequential([layers.Input(3), *plain])
    plain.set_weights(weights)
    inputs = tf.constant(rng.normal(size=(5, 3)), tf.float32)
    np.testing.assert_allclose(network(inputs)[0], plain(inputs), atol=1e-4)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(ValueError, match="num_minibatches"):
        PqnAgent(*SPECS, num_minibatches=0)
    with (
        tf.distribute.OneDeviceStrategy("cpu:0").scope(),
        pytest.raises(ValueError, match="one device"),
    ):
        PqnAgent(*SPECS)
