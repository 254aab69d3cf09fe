import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks import Sequential
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec

from tests import rows as R
from tfa_ext.agents import LambdaDqnAgent

ACTION = BoundedTensorSpec([], tf.int64, 0, 2)
BOARD = R.SPEC.observation
MASKED = time_step_spec({"board": BOARD, "mask": tf.TensorSpec([3], tf.bool)})
NETWORKS = {
    "stock": lambda: QNetwork(BOARD, ACTION, fc_layer_params=(8,)),
    "sequential": lambda: Sequential([tf.keras.layers.Dense(3, bias_initializer=Negative)]),
    "recurrent": lambda: QRnnNetwork(BOARD, ACTION, lstm_size=(8,)),
}
Negative = tf.keras.initializers.Constant(-20)
WINDOWS = [
    R.episode(20)[3:10],
    R.padded(R.episode(4, "limit"), 7),
    (R.episode(5, "limit") + R.episode(9))[2:9],
    (R.episode(3) + R.episode(9))[:7],
    (R.episode(3, "cut") + R.episode(9))[:7],
]


def naive_returns(rows, q, mask, actions, lambda_, watkins):
    best = np.where(mask, q, -np.inf).max(-1)

    def is_real(t):
        return t < 6 and rows[t].step_type != R.LAST and rows[t + 1].step_type != R.FIRST

    def from_step(t):
        value = best[t + 1]
        if is_real(t + 1) and not (watkins and q[t + 1, actions[t + 1]] < value):
            value += lambda_ * (from_step(t + 1) - value)
        return 2 * rows[t].reward + 0.9 * rows[t].discount * value

    return [from_step(t) if is_real(t) else np.nan for t in range(6)]


@pytest.mark.parametrize(
    ("network", "lambda_", "estimator"),
    [("stock", 0.8, "peng"), ("sequential", 0.6, "watkins"), ("recurrent", "median", "watkins")],
)
def test_both_ways_to_train_match_a_naive_loop(network, lambda_, estimator):
    online, target = NETWORKS[network](), NETWORKS[network]()
    agent = LambdaDqnAgent(
        MASKED,
        ACTION,
        online,
        target_q_network=target,
        lambda_=lambda_,
        estimator=estimator,
        observation_and_action_constraint_splitter=lambda seen: (seen["board"], seen["mask"]),
        gamma=0.9,
        reward_scale_factor=2.0,
        normalize_observations=False,
    )
    rng = np.random.default_rng(0)
    for variable in target.variables:
        variable.assign_add(rng.normal(0, 0.1, variable.shape))
    data = R.to_trajectory(WINDOWS)
    board = rng.normal(size=(5, 7, 3)).astype(np.float32)
    mask = ~np.eye(3, dtype=bool)[(data.action + rng.integers(1, 3, (5, 7))) % 3]
    data = data._replace(observation={"board": board, "mask": mask})
    q, target_q = (
        net(
            tf.constant(board),
            step_type=tf.constant(data.step_type),
            network_state=agent.policy.get_initial_state(5),
        )[0].numpy()
        for net in (online, target)
    )
    taken = np.take_along_axis(q, data.action[..., None], -1)[:, :-1, 0]

    def errors(values):
        each = [
            [
                naive_returns(*row, k, estimator == "watkins")
                for row in zip(WINDOWS, values, mask, data.action)
            ]
            for k in (np.linspace(0, 1, 21) if lambda_ == "median" else [lambda_])
        ]
        return np.median(each, axis=0) - taken

    loss, extra = agent.loss(data)
    np.testing.assert_allclose(extra.td_error, np.nan_to_num(errors(target_q)), atol=1e-4)
    assert float(loss) == pytest.approx(np.nanmean(errors(target_q) ** 2), rel=1e-4)

    returns, td_errors = agent.compute_returns(data)
    np.testing.assert_allclose(td_errors, np.nan_to_num(errors(q)), atol=1e-4)
    rows = tf.nest.map_structure(lambda field: field[:, :-1], data)
    loss, _ = agent.train_on_returns(rows, returns, ~np.isnan(errors(q)))
    assert float(loss) == pytest.approx(np.nanmean(errors(q) ** 2), rel=1e-4)


def test_a_bounded_lambda_lies_between_one_step_and_monte_carlo():
    def errors(**options):
        tf.keras.utils.set_random_seed(0)
        agent = LambdaDqnAgent(time_step_spec(BOARD), ACTION, **options)
        rows = R.to_trajectory([R.episode(9)])
        # From each state's highest value, whichever action was taken.
        return agent.compute_returns(rows)[0][0] - np.max(agent.q_values(rows)[0, :-1], -1)

    low, high = (np.mean(errors(lambda_=lambda_) ** 2) for lambda_ in (0, 1))
    bounded = np.mean(errors(lambda_="bounded", max_td_error=(low + high) / 2) ** 2)
    assert 0.9 < bounded / ((low + high) / 2) <= 1


def test_epsilon_follows_a_schedule_and_gradients_are_clipped():
    agent = LambdaDqnAgent(
        time_step_spec(BOARD),
        ACTION,
        optimizer=tf.keras.optimizers.legacy.SGD(1.0),
        epsilon_greedy=tf.keras.optimizers.schedules.PolynomialDecay(1.0, 1, 0.0),
        gradient_clipping=0.01,
        normalize_observations=False,
    )

    def actions():
        return set(agent.collect_policy.action(restart(tf.ones([99, 3]), 99)).action.numpy())

    def weights():
        return np.concatenate([np.ravel(variable) for variable in agent._q_network.variables])

    assert len(actions()) == 3
    before = weights()
    agent.train(R.to_trajectory([R.episode(9)[3:5]]))
    assert len(actions()) == 1
    assert np.linalg.norm(weights() - before) == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("option", [{"lambda_": 1.5}, {"lambda_": "mean"}, {"estimator": "tree"}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        LambdaDqnAgent(time_step_spec(BOARD), ACTION, **option)
