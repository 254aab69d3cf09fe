"""DDPG, TD3 and SAC under their presets."""

import numpy as np
import pytest
import tensorflow as tf

from tfa_ext.training import Run

SMALL = {
    "hidden_sizes": (32, 32),
    "batch_size": 64,
    "buffer_size": 10_000,
    "warmup_steps": 200,
    "learning_rate": 3e-3,
    "target_tau": 0.05,
    "verbose": False,
}
AIM = "tests.toy_envs:Aim"


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ddpg", {"priority_exponent": 0.6}),
        ("td3", {"n_step": 3, "priority_exponent": 0.6}),
        pytest.param("sac", {"tune_alpha": True, "num_envs": 2}, marks=pytest.mark.quick),
    ],
)
def test_it_learns_resumes_and_never_trains_on_a_boundary_row(agent, settings, tmp_path):
    run = Run(agent, AIM, tmp_path, **SMALL, **settings).learn(700)
    result = run.evaluate(30)
    assert result.mean > -0.2
    assert result.success_rate is None
    assert Run.load(tmp_path, AIM).evaluate(30) == result
    rows = run.buffer.gather_all()
    assert np.mean(rows.is_boundary()) > 0.49
    assert not np.any(run.buffer.sample(2000, 2)[0].is_boundary()[:, 0])
    warm_up = rows.action.numpy()[:, :100]
    assert warm_up.min() < 7.3 and warm_up.max() > 12.7


@pytest.mark.parametrize("agent", ["ddpg", "td3", "sac"])
def test_priorities_are_td_errors_and_a_zero_weight_hides_a_row(agent):
    run = Run(agent, AIM, **SMALL).learn(20)
    rows, _ = run.buffer.sample(3, 2)
    rows = rows._replace(reward=tf.constant([[50.0, 0], [-200, 0], [1000, 0]]))
    before = [variable.numpy() for variable in run.agent.trainable_variables]
    extra = run.agent.train(rows, weights=tf.zeros(3)).extra
    np.testing.assert_allclose(extra.priorities, [50, 200, 1000], atol=2)
    for value, variable in zip(before, run.agent.trainable_variables):
        if "target" not in variable.name.lower():
            np.testing.assert_allclose(variable, value, atol=1e-6)


def test_ddpg_weighs_rows_and_not_the_parts_of_an_action():
    run = Run("ddpg", "tests.toy_envs:Reach", **SMALL).learn(20)
    rows, _ = run.buffer.sample(3, 2)
    first = tf.nest.map_structure(lambda field: field[:1], rows)
    weighted = run.agent.loss(rows, weights=tf.constant([3.0, 0, 0])).extra
    np.testing.assert_allclose(weighted, run.agent.loss(first).extra, rtol=1e-4)


def test_hindsight_learns_what_the_real_rewards_do_not_teach():
    def success(**settings):
        run = Run("ddpg", "tests.toy_envs:Reach", **SMALL, gamma=0.8, num_envs=4, **settings)
        return run.learn(2000).evaluate(30).success_rate

    assert success(her=True) > 0.8
    assert success() < 0.4


@pytest.mark.parametrize(
    ("agent", "env", "settings", "message"),
    [
        ("sac", "CartPole-v1", {}, "need float actions"),
        ("ddpg", AIM, {"her": True}, "compute_reward"),
        ("dqn_rnn", "CartPole-v1", {"her": True}, "sequence_length above 0"),
    ],
)
def test_settings_that_do_not_fit_the_task_are_refused(agent, env, settings, message):
    with pytest.raises(ValueError, match=message):
        Run(agent, env, **settings)
