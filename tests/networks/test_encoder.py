import threading

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.specs import BoundedTensorSpec, sample_spec_nest

from tfa_ext import networks
from tfa_ext.environments.janggi._network import BoardEncoder
from tfa_ext.networks import RecurrentActorNetwork, RecurrentCriticNetwork, RecurrentQNetwork
from tfa_ext.networks._control import Critic, DeterministicActor
from tfa_ext.networks._encoding import Encoding
from tfa_ext.networks._history import beside_history
from tfa_ext.networks._on_policy import PolicyNetwork, ValueNetwork

VECTOR = BoundedTensorSpec([3], tf.float32, -1, 1)
NEST = {"card": BoundedTensorSpec([], tf.int64, 0, 4), "speed": VECTOR}
DISCRETE = BoundedTensorSpec([], tf.int64, 0, 2)
BOARD = BoundedTensorSpec([3, 2, 2], tf.int32, -1, 1)
MOVE = BoundedTensorSpec([], tf.int64, 0, 35)


class Cards(networks.Encoder):
    def __init__(self, spec):
        super().__init__(spec)
        self.table = tf.keras.layers.Embedding(spec["card"].maximum + 1, 7)

    def call(self, observation):
        assert observation["card"].shape.rank == 1
        assert observation["card"].dtype == tf.int64
        return tf.concat([self.table(observation["card"]), observation["speed"]], axis=1)


def identities(network):
    network.create_variables()
    return {id(variable) for variable in network.variables}


@pytest.mark.parametrize(
    "build",
    [
        lambda: RecurrentQNetwork(NEST, DISCRETE, encoder=Cards),
        lambda: RecurrentActorNetwork(NEST, VECTOR, encoder=f"{__name__}:Cards"),
        lambda: RecurrentCriticNetwork(NEST, VECTOR, encoder=Cards(NEST)),
        lambda: DeterministicActor(NEST, VECTOR, (4,), encoder=Cards),
        lambda: Critic(NEST, VECTOR, (4,), encoder=Cards),
        lambda: PolicyNetwork(NEST, DISCRETE, (4,), 4, "gru", Cards),
        lambda: ValueNetwork(NEST, (4,), (), encoder=Cards),
        lambda: QRnnNetwork(
            NEST, DISCRETE, preprocessing_combiner=Encoding(NEST, encoder=Cards), lstm_size=(4,)
        ),
    ],
)
def test_every_network_trains_an_encoder_that_its_copy_does_not_share(build):
    network = build()
    assert not identities(network) & identities(network.copy())
    assert [5, 7] in [variable.shape for variable in network.trainable_variables]


def test_a_sequence_is_folded_for_the_encoder():
    network = RecurrentQNetwork(NEST, DISCRETE, rnn_size=(), encoder=Cards)
    observations = sample_spec_nest(NEST, outer_dims=(2, 3))
    second = tf.nest.map_structure(lambda field: field[:, 1], observations)
    np.testing.assert_allclose(network(observations)[0][:, 1], network(second)[0], atol=1e-6)


@pytest.mark.parametrize("as_model", [False, True])
def test_a_keras_layer_is_copied_with_the_weights_that_it_has(as_model):
    layer = tf.keras.layers.Dense(5)
    layer = tf.keras.Sequential([layer]) if as_model else layer
    fresh = [RecurrentQNetwork(VECTOR, DISCRETE, encoder=layer) for _ in range(2)]
    assert not identities(fresh[0]) & identities(fresh[1])
    assert not np.allclose(fresh[0].variables[0], fresh[1].variables[0])
    layer(tf.ones([1, 3]))
    pretrained = RecurrentQNetwork(VECTOR, DISCRETE, encoder=layer)
    assert id(layer.weights[0]) not in identities(pretrained)
    np.testing.assert_array_equal(pretrained.variables[0], layer.weights[0])


def locked():
    layer = tf.keras.layers.Dense(2)
    layer.lock = threading.Lock()
    return layer


def always(layer):
    return lambda _: layer


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (lambda: tf.keras.layers.Reshape([3, 1]), r"\[N, features\].*\(1, 3, 1\)"),
        (lambda: tf.keras.layers.Lambda(lambda x: (x, x)), "gave a tuple"),
        (lambda: tf.keras.layers.Lambda(lambda x: x[:1]), "N = 2"),
        (lambda: networks.Encoder, "must define call"),
        (lambda: always(tf.keras.layers.Dense(2)), "two networks"),
        (lambda: always(3), "must return a Keras layer"),
        (lambda: 3, "must be a class"),
        (lambda: "nowhere:Nothing", "Cannot load the encoder"),
        (lambda: BoardEncoder, "needs one"),
        (locked, "cannot be copied"),
    ],
)
def test_a_wrong_encoder_is_explained(encoder, message):
    def use():
        network = RecurrentQNetwork(VECTOR, DISCRETE, encoder=encoder()).copy()
        network.create_variables()
        network(tf.ones([2, 3]))

    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        use()


@pytest.mark.parametrize("kind", ["q", "actor", "critic"])
def test_memory_and_other_fields_reach_the_boards_head(kind):
    spec = {"a_move": MOVE, "board": BOARD}
    options = {"output_fc_layer_params": (4,), "encoder": BoardEncoder}
    observations = sample_spec_nest(spec, outer_dims=(2, 3))
    if kind == "q":
        network = RecurrentQNetwork(spec, MOVE, dueling=True, **options)
    elif kind == "actor":
        network = RecurrentActorNetwork(spec, MOVE, input_fc_layer_params=(), **options)
    else:
        network = RecurrentCriticNetwork(spec, MOVE, **options)
        observations = observations, observations["a_move"]
    with tf.GradientTape() as tape:
        output = network(observations)[0]
        total = tf.reduce_sum(tf.sin(getattr(output, "logits", output)))
    gradients = tape.gradient(total, network.trainable_variables)
    assert all(np.any(gradient) for gradient in gradients if gradient.shape.rank > 1)
    assert all(variable.shape[-1] != 36 for variable in network.variables)


@pytest.mark.parametrize(
    ("encoder", "spec", "action"), [(Cards, NEST, DISCRETE), (BoardEncoder, BOARD, MOVE)]
)
def test_beside_the_history_an_encoder_sees_only_the_tasks_observation(encoder, spec, action):
    many = BoundedTensorSpec([], tf.int64, 0, 8099)
    reward = BoundedTensorSpec([], tf.float32, 0, 1)
    wrapped = {"observation": spec, "previous_action": many, "previous_reward": reward}
    network = RecurrentQNetwork(wrapped, action, None, (), (), encoder=beside_history(encoder))
    assert not identities(network) & identities(network.copy())
    seen = sample_spec_nest(wrapped, outer_dims=(2,))
    for field in ("previous_action", "previous_reward"):
        change = np.abs(network(seen)[0] - network({**seen, field: 0 * seen[field]})[0])
        assert 0 < change.max() < 5
    assert all(variable.shape[-1] != 36 for variable in network.variables)
    assert isinstance(beside_history(encoder)(spec), encoder)


def test_gin_configures_the_networks_and_keeps_stocks_short_names():
    gin.parse_config(
        [
            "RecurrentQNetwork.rnn_size = 3",
            "RecurrentQNetwork.cell = 'lstm'",
            "QRnnNetwork.lstm_size = (2,)",
        ]
    )
    try:
        assert RecurrentQNetwork(VECTOR, DISCRETE).copy().state_spec[0].shape == [3]
        for name in networks.__all__:
            if isinstance(getattr(networks, name), type):
                assert gin.get_configurable(name)
    finally:
        gin.clear_config()
