import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import restart

from tfa_ext._tf._moments import Moments, Normalizer

RANDOM = np.random.default_rng(0)


def everywhere(size):
    return tf.fill([size], True)


def after(batches):
    moments = Moments()
    update = tf.function(lambda x: moments.update(x, everywhere(x.shape[0])), autograph=False)
    for batch in batches:
        update(np.float32(batch))
    return moments


def test_normalised_observations_have_the_moments_of_those_seen():
    spec = {"count": tf.TensorSpec([], tf.int32), "value": tf.TensorSpec([2])}
    normalizer, values = Normalizer(spec, enabled=True), RANDOM.normal(9, [1, 50], (8, 15, 2))
    for batch in values.astype(np.float32):
        step = restart({"count": tf.range(15), "value": tf.constant(batch)}, 15)
        normalizer.update(step, everywhere(15))
    result = normalizer.apply(step).observation
    np.testing.assert_allclose(
        result["value"], (values[-1] - values.mean((0, 1))) / values.std((0, 1)), atol=1e-3
    )
    assert list(result["count"]) == list(range(15))


def test_both_goals_are_scaled_alike_though_the_tasks_own_never_moves():
    goals = {"achieved_goal": tf.range(8.0)[:, None], "desired_goal": tf.fill([8, 1], 3.0)}
    spec = {"observation": dict.fromkeys(goals, tf.TensorSpec([1]))}
    normalizer = Normalizer(spec, enabled=True)
    normalizer.update(restart({"observation": goals}, 8), everywhere(8))
    relabelled = restart({"observation": dict.fromkeys(goals, goals["achieved_goal"])}, 8)
    seen = np.concatenate(list(goals.values()))
    for scaled in normalizer.apply(relabelled).observation["observation"].values():
        np.testing.assert_allclose(
            scaled[:, 0], (np.arange(8) - seen.mean()) / seen.std(), atol=1e-3
        )


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1e-6), (0, 1e-12), (1e6, 1), (0, 1e12)])
def test_any_scale_is_normalised(mean, deviation):
    values = RANDOM.normal(mean, deviation, (10, 200))
    scaled = after(values).scaled(tf.constant(values, tf.float32)).numpy()
    assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize("batch", [0, 5])
def test_an_outlier_hardly_moves_the_moments_even_in_the_first_batch(batch):
    values = RANDOM.normal(size=(10, 200))
    values[batch, 7] = 1e6
    assert after(values).scaled(tf.constant(1.0)).numpy() == pytest.approx(1, abs=0.1)


def test_a_lasting_change_of_scale_is_followed():
    moments = after([*RANDOM.normal(size=(20, 200)), *RANDOM.normal(0, 1e4, (60, 200))])
    assert moments.scaled(tf.constant(1e4)).numpy() == pytest.approx(1.2, abs=0.2)


def test_a_constant_stays_near_zero():
    assert abs(after(np.full((3, 50), 0.1)).scaled(tf.constant(0.1))) < 1e-3
