"""Compares live objects with those of a checkpoint, before any variable is assigned."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
# A child that holds nothing. Checkpoints from before the defaults changed lack it.
_MARK = "_has_defaults_of_0_3"

Path = tuple[str, ...]


class Pair(NamedTuple):
    """A variable under its shortest path. Either side is `None` where it has no such variable."""

    path: Path
    variable: tf.Variable | None
    key: str | None


class StoredGraph:
    """A checkpoint's objects, which are numbered from its root, 0. Optimisers are left out."""

    def __init__(self, prefix: str) -> None:
        self.reader = tf.train.load_checkpoint(prefix)
        self.shapes = self.reader.get_variable_to_shape_map()
        self.dtypes = self.reader.get_variable_to_dtype_map()
        self._nodes = TrackableObjectGraph.FromString(self.reader.get_tensor(_GRAPH_KEY)).nodes

    def children(self, node: int | None) -> dict[str, int]:
        members = () if node is None else self._nodes[node].children
        children = {child.local_name: child.node_id for child in members}
        # The names under which the legacy optimisers, and the newer ones, count their steps.
        return {} if children.keys() & {"iter", "_iterations"} else children

    def find(self, *path: str) -> int | None:
        node: int | None = 0
        for name in path:
            node = self.children(node).get(name)
        return node

    def pairs(self, roots: Mapping[str, tuple[Any, int | None]]) -> list[Pair]:
        """The variables under live objects, each given with its stored node."""
        live: dict[int, Pair] = {}
        stored: dict[str, Path] = {}
        for path, thing, node in self._walk(roots):
            attributes = () if node is None else self._nodes[node].attributes
            key = next((a.checkpoint_key for a in attributes if a.name == "VARIABLE_VALUE"), None)
            if key:
                stored.setdefault(key, path)
            if isinstance(thing, tf.Variable):
                known = live.setdefault(id(thing), Pair(path, thing, key))
                live[id(thing)] = known._replace(key=known.key or key)
        taken = {pair.key for pair in live.values()}
        return [*live.values(), *(Pair(p, None, k) for k, p in stored.items() if k not in taken)]

    def _walk(self, roots: Mapping[str, Any]) -> Iterator[tuple[Path, Any, int | None]]:
        """Both graphs side by side. An object may have several paths, and any one may match."""
        queue: list[tuple[Path, Any, Any]] = [((n,), own, at) for n, (own, at) in roots.items()]
        seen = set()
        for path, thing, node in queue:
            if (id(thing), node) in seen or hasattr(thing, "apply_gradients"):
                continue
            seen.add((id(thing), node))
            yield path, thing, node
            own = {} if thing is None else tf.train.TrackableView.children(thing)
            theirs = self.children(node)
            queue += [((*path, n), own.get(n), theirs.get(n)) for n in {**own, **theirs}]


def paths_of(root: Any) -> list[tuple[tf.Variable, Path]]:
    """Each live variable, under its shortest path."""
    found: list[tuple[Any, Path]] = [(root, ())]
    seen = {id(root)}
    for owner, path in found:
        for name, child in tf.train.TrackableView.children(owner).items():
            if id(child) not in seen:
                seen.add(id(child))
                found.append((child, (*path, name)))
    return [pair for pair in found if isinstance(pair[0], tf.Variable)]


def label(path: Path) -> str:
    return ".".join(name.lstrip("_") for name in path)


class RestoredWhole:
    """For a class whose defaults have changed: refuses an older checkpoint that does not fit.

    TensorFlow would skip the variables that it lacks, and stop halfway at a wrong shape. It shows
    an object the checkpoint only for a child that it cannot find, so `_GATE` hides one.
    """

    _GATE: ClassVar[str]
    _deferred_dependencies: dict[str, Any]

    def _guard_restores(self) -> None:
        """Call it once the object has its `_GATE`."""
        setattr(self, _MARK, tf.Module())
        self._deferred_dependencies[self._GATE] = _Gate(self)

    def _lookup_dependency(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._deferred_dependencies.get(name), _Gate):
            return None
        return super()._lookup_dependency(name, *args, **kwargs)  # type: ignore[misc]

    def _before_comparing(self) -> None:
        """Creates the variables, if they are made late."""

    def _handle_deferred_dependencies(self, name: str, trackable: Any) -> None:
        if not isinstance(self._deferred_dependencies.get(name), _Gate):
            super()._handle_deferred_dependencies(name, trackable)  # type: ignore[misc]


class _Gate:
    """Stands in for the list in which TensorFlow keeps a missing child's place in a checkpoint."""

    def __init__(self, owner: RestoredWhole) -> None:
        self._owner = owner

    def append(self, position: Any) -> None:
        owner, objects = self._owner, position.checkpoint.object_by_proto_id
        node = next(number for number, thing in objects.items() if thing is owner)
        names = [c.local_name for c in position.checkpoint.object_graph_proto.nodes[node].children]
        if _MARK not in names:
            owner._before_comparing()
            _check(StoredGraph(position.checkpoint.save_path_string), objects[0], owner, node)
        position.restore(getattr(owner, owner._GATE))


def _check(stored: StoredGraph, root: Any, owner: Any, node: int) -> None:
    # A variable may also be stored beside its owner.
    elsewhere = {id(pair.variable): pair.key for pair in stored.pairs({"": (root, 0)})}
    for path, variable, key in stored.pairs({type(owner).__name__: (owner, node)}):
        there = stored.shapes.get(key or elsewhere[id(variable)])
        if variable is None or there is None or not variable.shape.is_compatible_with(there):
            here = "absent" if variable is None else variable.shape.as_list()
            raise ValueError(
                f"Nothing was restored: {label(path)} is {here} here, and "
                f"{'absent' if there is None else there} in the checkpoint. That was written by "
                "an earlier tfa_ext, with other defaults. CHANGELOG.md gives the arguments that "
                "open it."
            )
