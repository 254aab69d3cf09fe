"""A network that learns what follows each logged history and action, and so gives them features.

It knows nothing of any new policy, so one serves to judge them all.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext import returns
from tfa_ext._tf import _actions, _graph, _replicas, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import Normalizer
from tfa_ext.agents._common import imitation, schedules
from tfa_ext.networks import _dense, _heads
from tfa_ext.networks._masked import restricted
from tfa_ext.training import _randomness, presets
from tfa_ext.training._components import RunComponents
from tfa_ext.training._log_files.episodes import Part
from tfa_ext.training._logs import stream
from tfa_ext.training._reading.adapter import TaskAdapter

_FEWEST_UPDATES, _MOST_UPDATES = 150, 1200
_MOST_PASSES = 30
MOST_ROWS = 300_000
_WIDTH = 96
_DISCOUNTS = 0, 0.5, 0.8, 0.95, 1
_MOST_SIGNALS = 12


class LogModel(tf.Module):
    """Predicts the action, and discounted sums of rewards, ends, observations and changes."""

    def __init__(self, adapter: TaskAdapter, part: Part) -> None:
        """`part` gives the observations' scales."""
        super().__init__()
        spec, self._splitter = adapter.time_step_spec.observation, adapter.splitter
        self._action_spec = _actions.for_actor(adapter.code.spec)
        # A user's encoder may need raw observations.
        normalizes = adapter.settings.normalize_observations or not adapter.settings.encoder
        self._normalizer = Normalizer(spec, normalizes, self._splitter)
        stream.calibrate(self._normalizer, part)
        seen = self._splitter(spec)[0] if self._splitter else spec
        self._actor = presets.Offline().network(seen, self._action_spec, adapter.encoder)
        self._actor.create_variables()
        self._hidden = _heads.hidden_layers((_WIDTH, _WIDTH), layer_norm=True)
        self._last = _dense.Dense(
            self._futures(part.at_most(1)).shape[1], kernel_initializer="zeros"
        )
        blank = tf.zeros([1, *self._action_spec.shape], self._action_spec.dtype)
        self._last(self.joint(tf.zeros([1, self._actor._feature_count()]), blank))
        self.initial_state = _graph.plain(self._actor.get_initial_state(1))
        self._length = stream.window_length(part)
        self._remembering = tf.function(self.remember, autograph=False)

    def learn(self, part: Part, seed: int, compiles: bool) -> None:
        part = part.at_most(MOST_ROWS)
        wanted = _MOST_PASSES * int(part.lengths.sum()) // self._length
        updates = min(max(wanted, _FEWEST_UPDATES), _MOST_UPDATES)
        optimizer = schedules.adam(tf.keras.optimizers.schedules.CosineDecay(5e-3, updates))
        variables = self.trainable_variables

        def update(window: tuple[Trajectory, tf.Tensor], state: Nest) -> tuple[tf.Tensor, Nest]:
            _randomness.seed_graph(seed)
            with tf.GradientTape() as tape:
                loss, state = self._loss(*window, state)
            gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
            optimizer.apply_gradients(zip(tf.clip_by_global_norm(gradients, 10.0)[0], variables))
            return loss, state

        rows = part.rows, self._futures(part)
        stream.Stream(update, rows, part, self.initial_state, seed, compiles).run(updates)

    def memories(self, part: Part) -> np.ndarray:
        """`[N, F]`, what is known at each row."""
        state, found, count = _graph.plain(self.initial_state), [], len(part.rows.reward)
        for start in range(0, count, self._length):
            places = np.arange(start, start + self._length, dtype=np.int64).clip(max=count - 1)
            memories, state = self._remembering(part.take(places[None]), state)
            found.append(memories[0])
        return np.concatenate(found)[:count]

    def features(self, memories: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """`[N, D]`, of taking `actions` there."""
        return self.joint(tf.constant(memories), tf.constant(actions)).numpy()

    def supports(self, part: Part, memories: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """`[N]`, whether the logged controller takes such an action in such a state at times."""
        proposed = self.proposed(part.rows, memories)
        return imitation.is_plausible(proposed, tf.constant(actions), self._action_spec).numpy()

    def _loss(self, rows: Trajectory, futures: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        memories, state = self.remember(rows, state, training=True)
        predicted = self._last(self.joint(memories[0], rows.action[0]))
        proposed = self.proposed(rows, memories)
        losses = imitation.of_distribution(proposed, rows.action, self._action_spec)
        losses += tf.reduce_sum((predicted - futures) ** 2, -1)
        return _replicas.masked_mean(losses, ~rows.is_boundary()), state

    def remember(
        self, rows: Trajectory, state: Nest, training: bool = False
    ) -> tuple[tf.Tensor, Nest]:
        seen = self._normalizer.apply(rows).observation
        seen = self._splitter(seen)[0] if self._splitter else seen
        return self._actor.features(seen, rows.step_type, state, training)

    def proposed(self, rows: Trajectory, memories: Any) -> Nest:
        """The distribution of the logged controller's actions."""
        proposed = self._actor.distribution(tf.convert_to_tensor(memories))
        if not self._splitter:
            return proposed
        mask = self._splitter(tf.nest.map_structure(tf.convert_to_tensor, rows.observation))[1]
        return restricted(proposed, mask, _actions.sizes(self._action_spec))

    def joint(self, memories: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        spec = self._action_spec
        actions = tf.reshape(actions, [-1, *spec.shape])
        if spec.dtype.is_integer:
            parts = tf.unstack(tf.reshape(actions, [-1, spec.shape.num_elements()]), axis=1)
            shown = [tf.one_hot(*pair) for pair in zip(parts, _actions.sizes(spec))]
        else:
            centre, half_range = _actions.centre_and_half_range(spec)
            scaled = tf.cast((actions - centre) / half_range, tf.float32)
            shown = [tf.reshape(scaled, [-1, spec.shape.num_elements()])]
        # The action is a few inputs beside a hundred, and must not be overlooked.
        return _dense.apply(self._hidden, tf.concat([memories, *(3 * part for part in shown)], 1))

    def _futures(self, part: Part) -> np.ndarray:
        """`[N, targets]`, scaled so that each kind of signal counts alike."""
        rows, is_step = part.rows, ~part.rows.is_boundary()
        fields = tf.nest.flatten(self._normalizer.apply(rows).observation)
        seen = np.hstack([np.asarray(f, np.float32).reshape(len(is_step), -1) for f in fields])
        if seen.shape[1] > _MOST_SIGNALS:
            random = np.random.default_rng(0)
            seen = seen @ random.standard_normal((seen.shape[1], _MOST_SIGNALS), np.float32)
        following = np.roll(seen, -1, 0)
        changes = _standardized(following - seen, is_step)
        kinds = rows.reward[:, None], rows.discount[:, None], following, changes, np.abs(changes)
        groups = []
        for kind in kinds:
            signals = _standardized(kind, is_step).T
            goes_on, none = np.ones_like(signals) * is_step, np.zeros_like(signals)
            sums = [returns.lambda_returns(signals, d * goes_on, none, 1.0) for d in _DISCOUNTS]
            groups.append(_standardized(np.concatenate(sums).T, is_step) / len(signals) ** 0.5)
        return np.hstack(groups)


def fitted_model(components: RunComponents, part: Part, purpose: int) -> LogModel:
    """Each `purpose` of `_randomness` gives a model of its own, and always the same one."""
    seed = components.seed(purpose)
    with components.xla_rule():
        with components.randomness.building(purpose):
            model = LogModel(components.adapter, part)
        model.learn(part, seed, _xla.is_allowed())
    return model


def _standardized(columns: np.ndarray, is_step: np.ndarray) -> np.ndarray:
    """`[N, C]`. Boundary rows get 0, and so do constant columns, whose rounding says nothing."""
    mean, spread = columns[is_step].mean(0, float), columns[is_step].std(0, float)
    spread[spread <= 1e-6 * np.abs(mean)] = np.inf
    return np.asarray((columns - mean) / spread * is_step[:, None], np.float32)
