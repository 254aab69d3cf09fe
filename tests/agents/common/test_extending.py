"""Users' own losses, updates and encoders."""

import re

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tests.commands import ROOT
from tfa_ext import agents, networks, shapes

SPECS = time_step_spec(R.SPEC.observation), R.SPEC.action
DATA = R.to_trajectory([R.episode(4)])


class Wide(networks.Encoder):
    def __init__(self, spec):
        super().__init__(spec)
        self.dense = tf.keras.layers.Dense(17)

    def call(self, observation):
        return self.dense(observation)


def test_train_descends_an_overridden_loss():
    class Pessimist(agents.RecurrentDqnAgent):
        def _loss(self, experience, weights, training=False):
            info = super()._loss(experience, weights, training)
            values = self.q_values(experience, training)[shapes.valid_mask(experience)]
            return info._replace(loss=info.loss + 100 * tf.reduce_mean(values))

    network = networks.RecurrentQNetwork(R.SPEC.observation, R.SPEC.action, rnn_size=())
    agent = Pessimist(*SPECS, network)
    before = np.mean(agent.q_values(DATA))
    agent.train(DATA)
    # Every reward is positive, so the plain loss would raise them.
    assert np.mean(agent.q_values(DATA)) < before


def from_the_docs(name):
    """The agent class of that name, as a page defines it."""
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    (source,) = re.findall(rf"^class {name}\(agents.*\n(?:(?:    .*)?\n)+", text, re.M)
    exec(source, names := {"agents": agents, "shapes": shapes, "tf": tf})
    return names[name]


def test_the_docs_cautious_agent_pays_for_the_actions_that_were_not_taken(eagerly):
    kind = from_the_docs("Cautious")

    class WithoutPenalty(kind):
        def _loss(self, *args, **kwargs):
            return super(kind, self)._loss(*args, **kwargs)

    cautious, plain = (each(*SPECS).train(DATA).loss for each in (kind, WithoutPenalty))
    # All values start at 0, so each gap is the logarithm of the number of actions.
    assert float(cautious - plain) == pytest.approx(0.1 * np.log(2), abs=1e-4)


def test_the_docs_predicting_agent_trains_its_head_towards_the_reward(eagerly):
    agent = from_the_docs("Predicting")(*SPECS)
    agent.train(DATA._replace(reward=100 * DATA.reward))
    assert agent.head.bias[0] > 0


def with_a_head(kind):
    class WithAHead(kind):
        def __init__(self, *args):
            super().__init__(*args)
            self.head = tf.keras.layers.Dense(1, kernel_initializer="ones")

        def _loss(self, experience, weights, training=False):
            info = super()._loss(experience, weights, training)
            is_sac = kind is agents.RecurrentSacAgent
            seen = experience.observation if is_sac else self.features(experience, training)
            return info._replace(loss=info.loss + tf.reduce_mean(self.head(seen) ** 2))

    return WithAHead(*SPECS)


@pytest.mark.parametrize(
    "kind", [agents.RecurrentDqnAgent, agents.LambdaDqnAgent, agents.RecurrentSacAgent]
)
def test_a_layer_that_a_subclass_adds_is_trained(kind):
    agent = with_a_head(kind)
    agent.train(DATA)
    assert np.any(agent.head.kernel != 1)


@pytest.mark.parametrize("kind", [agents.PqnAgent, agents.PpoAgent])
def test_a_loss_that_the_update_would_ignore_is_refused(kind):
    with pytest.raises(ValueError, match="overrides _loss, but this update never descends it"):
        with_a_head(kind).train(DATA)


def test_q_values_are_in_the_units_of_the_environments_reward(eagerly):
    values = []
    for scale in (1.0, 10.0):
        tf.keras.utils.set_random_seed(0)
        agent = agents.LambdaDqnAgent(*SPECS, reward_scale_factor=scale)
        values.append(agent.q_values(DATA) * scale)
    assert values[0].shape == (1, 5, 2)
    np.testing.assert_allclose(*values, rtol=1e-5)


def test_q_values_name_the_fields_that_the_rows_lack():
    spec = {"level": tf.TensorSpec([2]), "previous_reward": tf.TensorSpec([])}
    agent = agents.LambdaDqnAgent(SPECS[0]._replace(observation=spec), SPECS[1])
    with pytest.raises(ValueError, match=r"`observation` has .* \['level', 'previous_reward'\]"):
        agent.q_values(DATA)


def test_batch_norm_follows_the_data_under_an_on_policy_agent(eagerly):
    class Normed(networks.Encoder):
        def __init__(self, spec):
            super().__init__(spec)
            self.norm = tf.keras.layers.BatchNormalization(momentum=0.5)

        def call(self, observation, training=None):
            return self.norm(observation, training=training)

    agent = agents.A2cAgent(*SPECS, encoder=Normed, normalize_observations=False)
    agent.train(DATA._replace(observation=DATA.observation + 50))
    means = [part.norm.moving_mean[0] for part in agent.submodules if isinstance(part, Normed)]
    np.testing.assert_allclose(means, [25, 25])


def test_an_on_policy_subclass_needs_only_its_update():
    agent = from_the_docs("Imitator")(*SPECS, hidden_sizes=(), learning_rate=0.1)
    data = DATA._replace(action=np.ones_like(DATA.action))
    first, second = (agent.train(data).extra.entropy for _ in range(2))
    assert second < first - 0.005


@pytest.mark.parametrize(
    ("kind", "count"),
    [(agents.RecurrentDqnAgent, 2), (agents.RecurrentSacAgent, 2), (agents.PpoAgent, 2)],
)
def test_each_default_network_gets_its_own_encoder(kind, count):
    variables = kind(*SPECS, encoder=Wide).variables
    assert sum(variable.shape == (3, 17) for variable in variables) == count


def test_an_encoder_that_would_go_unused_is_refused():
    network = networks.RecurrentQNetwork(R.SPEC.observation, R.SPEC.action)
    with pytest.raises(ValueError, match="you gave your own"):
        agents.LambdaDqnAgent(*SPECS, network, encoder=Wide)
