"""Writes an exported policy as ONNX or TFLite, for runtimes that have no TensorFlow."""

import contextlib
import json
import logging
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.trajectories import TimeStep

import tfa_ext
from tfa_ext._system import _stderr, _versions
from tfa_ext._tf import _graph
from tfa_ext.environments._wrappers import history
from tfa_ext.shapes._padding import FIRST, MID
from tfa_ext.training._storage import records

_CHECKED_STEPS = 200
# Two actions of all but equal value may swap places under another runtime's rounding.
_MOST_DISAGREEMENT = 0.01
_TOLERANCE = 1e-3
_OPSET = 18
_ONNX_INT64 = 7

_MEANINGS = {
    "observation": "what the environment shows, as it gives it",
    "previous_action": "the action that was really applied last; ignored at an episode's start",
    "state": "the last call's next_state; ignored at an episode's start",
    "reward": "the reward that came with the observation",
    "episode_start": "true in the rows whose episode starts here",
    "action": "the greedy action, in the environment's own form",
    "next_state": "the next call's state",
}

_Arrays = dict[str, np.ndarray]


class FlatPolicy(tf.Module):
    """A saved policy with named arrays for inputs and outputs, and one vector for its state."""

    def __init__(self, policy: Any, applied: Any) -> None:
        """`applied` is the spec of the previous action, or `()` to take none."""
        super().__init__()
        self._policy = policy
        time_step, state = policy.action.concrete_functions[0].structured_input_signature[0][:2]
        self._specs = lambda: (time_step.observation, applied, state)
        fields = _named("observation", time_step.observation)
        fields |= _named("previous_action", tensor_spec.add_outer_dims_nest(applied, [None]))
        self.state_size = sum(map(_size, tf.nest.flatten(state)))
        # Some runtimes cannot hold an array with no elements.
        fields["state"] = tf.TensorSpec([None, max(self.state_size, 1)])
        fields.update(reward=tf.TensorSpec([None]), episode_start=tf.TensorSpec([None], tf.bool))
        signature = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in fields.items()]
        self.takes_previous_action = bool(tf.nest.flatten(applied))
        self.act = tf.function(self._act, signature, autograph=False)

    def _act(self, *arrays: tf.Tensor) -> dict[str, tf.Tensor]:
        *leaves, vector, reward, starts = arrays
        observation_spec, applied_spec, state_spec = self._specs()
        vector = tf.where(starts[:, None], 0.0, vector)
        parts, used = [], 0
        for spec in tf.nest.flatten(state_spec):
            part = tf.reshape(vector[:, used : used + _size(spec)], [-1, *spec.shape[1:]])
            parts.append(tf.cast(part, spec.dtype))
            used += _size(spec)
        observation, applied = tf.nest.pack_sequence_as((observation_spec, applied_spec), leaves)
        state = tf.nest.pack_sequence_as(state_spec, parts)
        if tf.nest.flatten(applied):
            state = self._policy.with_previous_action(state, applied)
        time_step = TimeStep(
            tf.where(starts, FIRST, MID), reward, tf.ones_like(reward), observation
        )
        action, state, _ = self._policy.action(time_step, state)
        rows = [
            tf.cast(tf.reshape(part, [-1, _size(spec)]), tf.float32)
            for part, spec in zip(tf.nest.flatten(state), tf.nest.flatten(state_spec))
        ]
        return {**_named("action", action), "next_state": tf.concat(rows, 1) if rows else vector}


def write(policy: Any, env: Any, path: Path, takes_previous_action: bool = False) -> int:
    """Leaves the file only if it acts as `policy` does in `env`. Returns the actions compared."""
    if takes_previous_action and not hasattr(policy, "with_previous_action"):
        raise ValueError(
            "This export was written before a policy could be told its previous action. Write it "
            "again with Run.load(folder).save()."
        )
    action_spec = _graph.plain(tensor_spec.from_spec(env.action_spec()))
    flat = FlatPolicy(policy, action_spec if takes_previous_action else ())
    metadata = _metadata(flat, policy, tensor_spec.from_spec(env.observation_spec()), action_spec)
    with _quiet():
        content, runner = (_onnx if path.suffix.lower() == ".onnx" else _tflite)(flat, metadata)
        compared = sum(_compare(policy, flat, runner, env, size) for size in (env.batch_size, 1))
    path.parent.mkdir(parents=True, exist_ok=True)
    records.write_atomically(path, content)
    return compared


def _metadata(flat: FlatPolicy, policy: Any, observation: Any, action: Any) -> dict[str, str]:
    """What whoever serves the file needs to know, without this package or the run's folder."""
    state = tf.TensorSpec([max(flat.state_size, 1)])
    inputs = {
        "observation": observation,
        "previous_action": action if flat.takes_previous_action else (),
        "state": state,
        "reward": tf.TensorSpec([]),
        "episode_start": tf.TensorSpec([], tf.bool),
    }
    return {
        "tfa_ext.version": tfa_ext.__version__,
        "tfa_ext.step": str(int(policy.get_train_step())),
        "tfa_ext.inputs": _described(inputs),
        "tfa_ext.outputs": _described({"action": action, "next_state": state}),
    }


def _described(nests: dict[str, Any]) -> str:
    arrays: dict[str, dict[str, Any]] = {}
    for root, nest in nests.items():
        for (name, spec), field in zip(_named(root, nest).items(), _graph.field_names(nest, root)):
            arrays[name] = {"meaning": _MEANINGS[root], "field": field, "dtype": spec.dtype.name}
            arrays[name]["shape"] = [None, *spec.shape]
            if isinstance(spec, BoundedTensorSpec):
                # JSON has no infinity.
                bounds = np.nan_to_num(spec.minimum), np.nan_to_num(spec.maximum)
                arrays[name].update(low=bounds[0].tolist(), high=bounds[1].tolist())
    return json.dumps(arrays)


def _onnx(flat: FlatPolicy, metadata: dict[str, str]) -> tuple[bytes, Callable[[_Arrays], _Arrays]]:
    tf2onnx, runtime = (_versions.require(name, "onnx") for name in ("tf2onnx", "onnxruntime"))
    try:
        model, _ = tf2onnx.convert.from_function(
            flat.act,
            flat.act.input_signature,
            _OPSET,
            custom_op_handlers={"BroadcastArgs": (_broadcast_args, [])},
        )
        for key, value in metadata.items():
            model.metadata_props.add(key=key, value=value)
        session = runtime.InferenceSession(content := model.SerializeToString())
    except Exception as error:
        raise ValueError(f"This policy does not convert to ONNX: {_gist(error)}") from error
    names = [output.name for output in session.get_outputs()]
    return content, lambda inputs: dict(zip(names, session.run(names, inputs)))


def _broadcast_args(graph: Any, node: Any, *_: Any) -> None:
    """The shape that two others broadcast to, which tf2onnx lacks and greedy policies use."""
    shapes = [graph.make_node("Cast", [name], {"to": _ONNX_INT64}).output[0] for name in node.input]
    blank = graph.make_node("ConstantOfShape", shapes[:1]).output[0]
    joined = graph.make_node("Shape", graph.make_node("Expand", [blank, shapes[1]]).output)
    node.type = "Cast"
    node.set_attr("to", graph.get_dtype(node.output[0]))
    graph.replace_inputs(node, joined.output)


def _tflite(
    flat: FlatPolicy, metadata: dict[str, str]
) -> tuple[bytes, Callable[[_Arrays], _Arrays]]:
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(flat, folder, flat.act.get_concrete_function())
        try:
            content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
        except Exception as error:
            raise ValueError(f"This policy does not convert to TFLite: {_gist(error)}") from error
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    for key, value in metadata.items():
        entry, buffer = schema.MetadataT(), schema.BufferT()
        entry.name, entry.buffer = key, len(model.buffers)
        buffer.data = np.frombuffer(value.encode(), np.uint8)
        model.metadata, model.buffers = [*(model.metadata or ()), entry], [*model.buffers, buffer]
    content = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    run = tf.lite.Interpreter(model_content=content).get_signature_runner()
    return content, lambda inputs: run(**inputs)


def _compare(
    policy: Any, flat: FlatPolicy, run: Callable[[_Arrays], _Arrays], env: Any, size: int
) -> int:
    """Each side keeps its own state, until they choose differently."""
    time_step, state = env.reset(), policy.get_initial_state(env.batch_size)
    vector = np.zeros([size, max(flat.state_size, 1)], np.float32)
    wrong, applied = 0, history.no_action(env.action_spec())
    applied = tf.nest.map_structure(lambda leaf: np.stack([leaf] * env.batch_size), applied)
    for _ in range(_CHECKED_STEPS):
        inputs = {**_named("observation", time_step.observation), "reward": time_step.reward}
        inputs["episode_start"] = time_step.is_first()
        if flat.takes_previous_action:
            inputs |= _named("previous_action", applied)
            state = policy.with_previous_action(state, applied)
        outputs = run({"state": vector, **{k: np.array(v)[:size] for k, v in inputs.items()}})
        action, state, _ = policy.action(time_step, state)
        agrees = np.ones(size, bool)
        for name, wanted in _named("action", action).items():
            tolerance = _TOLERANCE * wanted.dtype.is_floating
            is_close = np.isclose(outputs[name], wanted.numpy()[:size], tolerance, tolerance)
            agrees &= is_close.reshape(size, -1).all(axis=1)
        vector = np.array(outputs["next_state"])
        if flat.state_size and not agrees.all():
            rows = [np.reshape(part, [env.batch_size, -1]) for part in tf.nest.flatten(state)]
            vector[~agrees] = np.concatenate(rows, axis=1)[:size][~agrees]
        wrong += int((~agrees).sum())
        time_step = env.step(tf.nest.map_structure(np.asarray, action))
        # Both are told a neighbour's action, so that overruling is compared too.
        applied = tf.nest.map_structure(lambda leaf: np.roll(leaf, 1, 0), action)
    if wrong > _MOST_DISAGREEMENT * size * _CHECKED_STEPS:
        raise ValueError(
            f"The converted policy chose {wrong} of {size * _CHECKED_STEPS} actions differently, "
            "so no file was written. Try the other format, or serve the SavedModel."
        )
    return size * _CHECKED_STEPS


def _named(root: str, nest: Any) -> dict[str, Any]:
    """With names that every runtime takes, such as `observation_board`."""
    names = [
        re.sub(r"\W", "_", name, flags=re.ASCII).lower() for name in _graph.field_names(nest, root)
    ]
    if len(set(names)) < len(names):
        raise ValueError(f"Two fields would share a name among {names}. Rename one of them.")
    return dict(zip(names, tf.nest.flatten(nest)))


def _size(spec: tf.TensorSpec) -> int:
    return math.prod(spec.shape[1:])


def _gist(error: Exception) -> str:
    missing = re.search(r"TF Select ops: (.*)", str(error))
    return f"it has no op for {missing[1]}." if missing else str(error).strip()[:300]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The converters report each pass, also from C++."""
    with (
        _stderr.without_logs(logging.ERROR),
        open(os.devnull, "wb") as nowhere,
        _stderr.redirected_to(nowhere),
    ):
        yield
