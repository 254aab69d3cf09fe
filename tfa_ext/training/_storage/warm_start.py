"""Copies the weights and the normaliser of another run, layer by layer."""

import collections
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy

from tfa_ext._tf import _checkpoints
from tfa_ext.training._storage import checkpoints, export, files, migrations

# A layer's variables, each with its stored value or `None`.
_Layers = dict[_checkpoints.Path, list[tuple[tf.Variable, np.ndarray | None]]]


def take_weights(
    folder: Path, roots: Mapping[str, Any], policy: TFPolicy, kept: Sequence[tf.Variable]
) -> None:
    """Fills the float variables under `roots`, except `kept` and optimisers', from the newest
    checkpoint in `folder`, or else `policy`'s from its export. A layer that does not fit as a whole
    stays as it is, and is named."""
    is_run = files.find_config(folder)
    prefix = checkpoints.newest_intact(folder) if is_run else None
    if prefix:
        with migrations.under_old_names(roots["agent"], prefix):
            layers, unused = _from_checkpoint(_checkpoints.StoredGraph(prefix), roots)
    elif is_run and (folder / files.EXPORTS["final"]).exists():
        layers, unused = _from_export(folder / files.EXPORTS["final"], policy), []
    else:
        raise ValueError(
            f"init_from={folder} holds no run with an intact checkpoint or an exported policy. "
            "Give the root_dir of one."
        )
    left_alone, misfits, copies = set(map(id, kept)), [], []
    for path, members in layers.items():
        members = [pair for pair in members if id(pair[0]) not in left_alone]
        here = [variable.shape.as_list() for variable, _ in members]
        there = [None if value is None else list(np.shape(value)) for _, value in members]
        if here == there:
            copies += members
        else:
            found = "absent there" if there == [None] * len(there) else f"{there} there"
            misfits.append(f"{_checkpoints.label(path)} ({here} here, {found})")
    misfits += [
        f"{_checkpoints.label(path)} (absent here)" for path in unused if path not in layers
    ]
    if not any(variable.trainable for variable, _ in copies):
        raise ValueError(
            f"No layer of init_from={folder} fits this run. Choose the same kind of agent and the "
            f"same sizes. The layers: {'; '.join(misfits)}."
        )
    for variable, value in copies:
        variable.assign(tf.cast(value, variable.dtype))
    if not prefix:
        # An export has no target networks.
        roots["agent"].initialize()
    if misfits:
        warnings.warn(
            f"These layers of init_from={folder} do not fit, and were not taken: "
            f"{'; '.join(misfits)}.",
            stacklevel=1,
        )


def _from_checkpoint(
    stored: _checkpoints.StoredGraph, roots: Mapping[str, Any]
) -> tuple[_Layers, list[_checkpoints.Path]]:
    """Also gives the stored layers that nothing here takes."""
    layers: _Layers = collections.defaultdict(list)
    unused: dict[_checkpoints.Path, None] = {}
    for path, variable, key in stored.pairs(
        {n: (root, stored.find(n)) for n, root in roots.items()}
    ):
        if variable is not None and _is_weight(variable):
            layers[path[:-1]].append((variable, stored.reader.get_tensor(key) if key else None))
        elif variable is None and stored.shapes[key] and stored.dtypes[key].is_floating:
            unused[path[:-1]] = None
    return layers, list(unused)


def _from_export(folder: Path, policy: TFPolicy) -> _Layers:
    """An export knows its variables only by their order."""
    variables, values = policy.variables(), export.stored_weights(folder)
    if len(variables) != len(values):
        raise ValueError(
            f"The export {folder} has {len(values)} variables, and this run's policy "
            f"{len(variables)}. With no checkpoint, choose the same kind of agent and of network."
        )
    stored = dict(zip(map(id, variables), values))
    layers: _Layers = collections.defaultdict(list)
    for variable, path in _checkpoints.paths_of(policy):
        if id(variable) in stored and _is_weight(variable):
            layers[path[:-1]].append((variable, stored[id(variable)]))
    return layers


def _is_weight(variable: tf.Variable) -> bool:
    """Variables without a fixed shape hold experience."""
    return variable.dtype.is_floating and variable.shape.is_fully_defined()
