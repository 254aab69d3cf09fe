import numpy as np
import tensorflow as tf
from tf_agents.trajectories import restart

from tfa_ext._tf._moments import Normalizer


def test_normalised_observations_have_the_moments_of_those_seen():
    spec = {"count": tf.TensorSpec([], tf.int32), "value": tf.TensorSpec([2])}
    normalizer, values = (
        Normalizer(spec, enabled=True),
        np.random.default_rng(0).normal(9, [1, 50], (40, 3, 2)),
    )
    for batch in values.astype(np.float32):
        step = restart({"count": tf.range(3), "value": tf.constant(batch)}, 3)
        normalizer.update(step)
    result = normalizer.apply(step).observation
    np.testing.assert_allclose(
        result["value"], (values[-1] - values.mean((0, 1))) / values.std((0, 1)), atol=1e-3
    )
    assert list(result["count"]) == [0, 1, 2]


def test_both_goals_are_scaled_alike_though_the_tasks_own_never_moves():
    goals = {"achieved_goal": tf.range(8.0)[:, None], "desired_goal": tf.fill([8, 1], 3.0)}
    spec = {"observation": dict.fromkeys(goals, tf.TensorSpec([1]))}
    normalizer = Normalizer(spec, enabled=True)
    normalizer.update(restart({"observation": goals}, 8))
    relabelled = restart({"observation": dict.fromkeys(goals, goals["achieved_goal"])}, 8)
    seen = np.concatenate(list(goals.values()))
    for scaled in normalizer.apply(relabelled).observation["observation"].values():
        np.testing.assert_allclose(
            scaled[:, 0], (np.arange(8) - seen.mean()) / seen.std(), atol=1e-3
        )
