"""The reward for rare observations."""

import collections

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext import agents
from tfa_ext.agents._q.novelty import Novelty


def test_rewards_match_a_naive_count():
    episodes = [[0, 1, 1, 2, 1], [0, 1, 7], [0, 3, 2, 3]]
    rows = R.to_trajectory([[row for each in episodes for row in R.episode(len(each) - 1)]])
    rows = tf.nest.map_structure(tf.constant, rows)
    rows = rows._replace(observation=tf.constant(np.concatenate(episodes)[None]))
    novelty = Novelty(BoundedTensorSpec([], tf.int32, 0, 7))
    novelty.observe(rows)

    reached = [(each[t], each[t] in each[1:t]) for each in episodes for t in range(1, len(each))]
    counts = collections.Counter(place for place, _ in reached)
    rarity = np.array([(1 + counts[place]) ** -0.5 for place, _ in reached])
    paid = rarity / rarity.mean() * [not again for _, again in reached]
    found = novelty.rewards(rows)[~rows.is_boundary()]
    np.testing.assert_allclose(found, paid - paid.mean(), atol=1e-6)


def test_novelty_is_refused_where_its_head_could_not_act():
    specs = time_step_spec(R.SPEC.observation), R.SPEC.action
    with pytest.raises(ValueError, match="needs shorter_gammas and choose_discount"):
        agents.RecurrentDqnAgent(*specs, novelty=True, choose_discount=False)
