"""A row for each discrete action, which sums up what followed it in this episode."""

import tensorflow as tf

from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _plans
from tfa_ext.networks._cells._sweep import sweep
from tfa_ext.networks._encoder import shows_history

# Each action's row is read in every step, which for thousands would cost more than all else.
MOST_ACTIONS = 256
ENTRIES = 3
# A row starts with the entries' means and whether the action was tried. Then come a count that
# fades, whether it is the latest action, and the action's own elements.
OUTCOMES = ENTRIES + 1
IS_LATEST = ENTRIES + 2
_OWN_GAIN = 2.0
_MOST_OWN_VALUES = 16


def previous_actions(spec: Nest, action_spec: Nest) -> tuple[int, ...]:
    """The sizes of the action's integers, if the observation shows them and they are few."""
    if not shows_history(spec):
        return ()
    shown, reward = spec["previous_action"], spec["previous_reward"]
    if tf.nest.is_nested(reward) or reward.shape.rank:
        return ()
    if action_spec is None or tf.nest.is_nested(shown) or tf.nest.is_nested(action_spec):
        return ()
    if not (shown.dtype.is_integer and tf.as_dtype(action_spec.dtype).is_integer):
        return ()
    sizes = _actions.sizes(action_spec)
    return sizes if _actions.sizes(shown) == sizes and sum(sizes) <= MOST_ACTIONS else ()


class ActionRecord(tf.keras.layers.Layer):
    """Keeps each action's count, and the mean of a few features of the steps that followed it.

    A field with one element for each action, such as a board or a row of cards, is taken to
    describe the actions. Each row then also shows its own element, and records it.

    Attributes:
      actions: The number of rows.
      width: The floats in a row.
      floats: The width of the output.
    """

    def __init__(self, spec: Nest, sizes: tuple[int, ...]) -> None:
        super().__init__(autocast=False)
        self.actions = sum(sizes)
        self._layout = lambda: (spec, sizes)
        self.enter = tf.keras.layers.Dense(ENTRIES, "tanh")
        self._aligned = {
            str(place): _plans.value_range(leaf)[1] if _is_symbol(leaf) else 1
            for place, leaf in enumerate(tf.nest.flatten(spec["observation"]))
            if leaf.shape.num_elements() == self.actions
            and (_is_symbol(leaf) or leaf.dtype.is_floating)
        }
        self.width = IS_LATEST + 1 + int(sum(self._aligned.values()))
        self.floats = self.actions * self.width + ENTRIES + 1

    @property
    def state_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([self.actions * (1 + ENTRIES)])

    def call(
        self, observation: Nest, seen: tf.Tensor, first: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """From rows `[B * T, ...]` and `first` `[B, T]` to `[B * T, floats]`: the record's rows,
        then this step's entry and reward."""
        (spec, sizes), (batch_size, length) = self._layout(), _graph.dimensions(first)
        chosen = _actions.indices(observation["previous_action"], spec["previous_action"], [-1])
        parts = tf.unstack(tf.reshape(chosen, [-1, len(sizes)]), axis=1)
        taken = tf.concat([tf.one_hot(*pair) for pair in zip(parts, sizes)], axis=1)
        taken = tf.where(tf.reshape(first, [-1, 1]), 0.0, taken)[:, :, None]
        own = self._own_elements(observation)
        reward = tf.reshape(tf.cast(observation["previous_reward"], tf.float32), [-1, 1])
        sources = [seen, reward, *(_OWN_GAIN * tf.reduce_sum(taken * part, 1) for part in own)]
        entries = tf.pad(self.enter(tf.concat(sources, 1)), [[0, 0], [1, 0]], constant_values=1)

        drive = tf.reshape(taken * entries[:, None], [batch_size, length, *self.state_spec.shape])
        if first.shape[1] == 1:
            sums = tf.where(first, 0.0, state)[:, None] + drive
        else:
            by_time = [tf.transpose(part, [1, 0, 2]) for part in (drive, first[..., None])]
            (sums,) = sweep([tf.ones(self.state_spec.shape)], by_time[:1], by_time[1], [state])
            sums = tf.transpose(sums, [1, 0, 2])
        rows = tf.reshape(sums, [-1, self.actions, 1 + ENTRIES])
        count = tf.stop_gradient(rows[..., :1])
        means = rows[..., 1:] / tf.maximum(count, 1)
        rows = tf.concat([means, tf.minimum(count, 1), tf.math.rsqrt(1 + count), taken, *own], 2)
        rows = tf.reshape(rows, [-1, self.actions * self.width])
        return tf.concat([rows, entries[:, 1:], reward], 1), sums[:, -1]

    def _own_elements(self, observation: Nest) -> list[tf.Tensor]:
        """`[N, actions, features]` of each field that has one element for each action."""
        specs, leaves = (
            tf.nest.flatten(n["observation"]) for n in (self._layout()[0], observation)
        )
        found = []
        for place in map(int, self._aligned):
            values = tf.reshape(leaves[place], [-1, self.actions])
            if _is_symbol(specs[place]):
                low, count = _plans.value_range(specs[place])
                found.append(tf.one_hot(tf.cast(values, tf.int32) - low, int(count)))
            else:
                found.append(tf.cast(values, tf.float32)[:, :, None])
        return found


def _is_symbol(spec: tf.TensorSpec) -> bool:
    return _plans.value_range(spec)[1] <= _MOST_OWN_VALUES
