"""The base of users' feature extractors."""

from collections.abc import Mapping, Sequence

import gin
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest

HISTORY = ("previous_action", "previous_reward")


@gin.configurable(module="tfa_ext.networks")
class Encoder(tf.keras.layers.Layer):
    """Turns observations into features. Give a subclass to any network as `encoder=`.

    A subclass makes its layers in `__init__`, after `super().__init__(spec)`, and defines `call`.
    Each network builds its own, so that targets and twin critics share no weights.

    Args:
      spec: The nest of `TensorSpec`s of one observation.
      name: The layer's name.

    Attributes:
      needs_raw_observations: If a subclass sets this to `True`, our agents do not normalise by
        default, and a run refuses to.
    """

    needs_raw_observations = False
    # After a call, how many of the last features show the previous action and reward.
    _history_width = 0

    def __init__(self, spec: Nest, name: str | None = None) -> None:
        super().__init__(name=name, autocast=False)
        structure = _graph.plain(spec)
        # As an attribute, Keras would wrap the nest's dicts and lists in its own types.
        self._get_spec = lambda: structure

    @property
    def spec(self) -> Nest:
        """The nest of `TensorSpec`s of one observation."""
        return self._get_spec()

    def call(self, observation: Nest) -> tf.Tensor:
        """Encodes each of `N` observations alone. The network folds `[B, T]` into `[N]`.

        Args:
          observation: A nest like `spec`, each leaf `[N, *shape]` in its spec's own dtype.

        Returns:
          Floats `[N, features]`, where `features` does not depend on `N`.

        Raises:
          NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define call(observation).")

    def action_head(self, num_actions: int, sizes: Sequence[int]) -> tf.keras.layers.Layer | None:
        """Optionally replaces the dense layers that give each discrete action a value or a logit.

        This suits actions that point at parts of the observation, such as a board's squares.

        Args:
          num_actions: How many actions there are.
          sizes: The network's `output_fc_layer_params`, for the head to read as it likes.

        Returns:
          `None` for the usual dense layers. Otherwise a new layer, which is called as
          `head(encoding, context)` and gives `[N, num_actions]`. `encoding` is the output of
          `call`. `context` `[N, C]` is what the network's input layers and memory made of it,
          or `None` in a network that has neither.
        """
        return None


def needs_raw_observations(*networks: tf.Module) -> bool:
    parts = [part for network in networks for part in network.submodules]
    return any(isinstance(part, Encoder) and part.needs_raw_observations for part in parts)


def shows_history(spec: Nest) -> bool:
    """Whether observations are those of a `PreviousActionRewardWrapper`."""
    return isinstance(spec, Mapping) and set(spec) == {"observation", *HISTORY}
