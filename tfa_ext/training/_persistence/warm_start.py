"""Copies the weights and the normaliser of another run, layer by layer."""

import collections
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from tfa_ext.training._persistence import checkpoints, files

_Path = tuple[str, ...]
_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def take_weights(folder: Path, roots: Mapping[str, Any], kept: Sequence[tf.Variable]) -> None:
    """Fills the float variables under `roots`, except `kept` and optimisers', from the newest
    checkpoint in `folder`. A layer that does not fit as a whole stays as it is, and is named."""
    if not (folder / "config.json").exists() or not (prefix := checkpoints.newest_intact(folder)):
        raise ValueError(
            f"init_from={folder} holds no run with an intact checkpoint. Give the root_dir of one; "
            "an exported policy is not enough."
        )
    files.read_config(folder)
    stored = _Stored(prefix)
    left_alone = {id(variable) for variable in kept}
    layers, places = collections.defaultdict(list), set()
    for path, variable in _walk(roots, _children):
        places.add(key := stored.key(path))
        if _is_weight(variable) and id(variable) not in left_alone:
            layers[path[:-1]].append((variable, key))
    misfits, copies = [], []
    for path, members in layers.items():
        here = [variable.shape.as_list() for variable, _ in members]
        there = [stored.shapes.get(key) for _, key in members]
        if here == there:
            copies += members
        else:
            found = f"{there} there" if any(key for _, key in members) else "absent there"
            misfits.append(f"{_label(path)} ({here} here, {found})")
    unused = {path[:-1]: None for path, key in stored.weights(roots) if key not in places}
    misfits += [f"{_label(path)} (absent here)" for path in unused if path not in layers]
    if not any(variable.trainable for variable, _ in copies):
        raise ValueError(
            f"No layer of init_from={folder} fits this run. Choose the same kind of agent and the "
            f"same sizes. The layers: {'; '.join(misfits)}."
        )
    for variable, key in copies:
        variable.assign(tf.cast(stored.reader.get_tensor(key), variable.dtype))
    if misfits:
        warnings.warn(
            f"These layers of init_from={folder} do not fit, and were not taken: "
            f"{'; '.join(misfits)}.",
            stacklevel=1,
        )


class _Stored:
    """A checkpoint's objects. One may have several paths, so keys are found by walking."""

    def __init__(self, prefix: str) -> None:
        self.reader = tf.train.load_checkpoint(prefix)
        self.shapes = self.reader.get_variable_to_shape_map()
        self._nodes = list(
            TrackableObjectGraph.FromString(self.reader.get_tensor(_GRAPH_KEY)).nodes
        )

    def key(self, path: _Path) -> str | None:
        node = self._nodes[0]
        for name in path:
            if (node := self._children(node).get(name)) is None:
                return None
        return node.attributes[0].checkpoint_key if node.attributes else None

    def weights(self, roots: Iterable[str]) -> list[tuple[_Path, str]]:
        top, dtypes = self._children(self._nodes[0]), self.reader.get_variable_to_dtype_map()
        return [
            (path, key)
            for path, _ in _walk({name: top[name] for name in roots if name in top}, self._children)
            if (key := self.key(path)) and dtypes[key].is_floating and self.shapes[key]
        ]

    def _children(self, node: Any) -> dict[str, Any]:
        children = {child.local_name: self._nodes[child.node_id] for child in node.children}
        # The names under which the legacy optimisers, and the newer ones, count their steps.
        return {} if children.keys() & {"iter", "_iterations"} else children


def _children(owner: Any) -> Mapping[str, Any]:
    is_optimizer = hasattr(owner, "apply_gradients")
    return {} if is_optimizer else tf.train.TrackableView.children(owner)


def _walk(
    roots: Mapping[str, Any], children: Callable[[Any], Mapping[str, Any]]
) -> list[tuple[_Path, Any]]:
    """Each object once, under its shortest path."""
    found: list[tuple[_Path, Any]] = [((name,), root) for name, root in roots.items()]
    seen = {id(root) for root in roots.values()}
    for path, owner in found:
        for name, child in children(owner).items():
            if id(child) not in seen:
                seen.add(id(child))
                found.append(((*path, name), child))
    return found


def _is_weight(thing: Any) -> bool:
    """Variables without a fixed shape hold experience."""
    return (
        isinstance(thing, tf.Variable)
        and thing.dtype.is_floating
        and thing.shape.is_fully_defined()
    )


def _label(path: _Path) -> str:
    return ".".join(name.lstrip("_") for name in path)
