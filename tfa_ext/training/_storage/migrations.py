"""Every migration of a run's folder and checkpoints. Nothing else knows of older formats.

Settings come first, and need no TensorFlow. A few can be settled only once the task is loaded.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfa_ext.training._storage.files import StoredConfig

if TYPE_CHECKING:
    from tf_agents.policies import TFPolicy

    from tfa_ext.environments._backends.batch import Batch
    from tfa_ext.training._storage.export import BestWeights

_Values = dict[str, Any]
_RECURRENT = ("recurrent_dqn", "recurrent_sac")
_Q_LEARNING = ("dqn", "dqn_rnn", "recurrent_dqn", "lambda_dqn", "pqn")
_BOARD_ENCODER = "tfa_ext.environments.janggi:BoardEncoder"

# What a folder of format 1 was trained with, for each setting that it lacks.
_BEFORE_A_SETTING = {"embed": False, "action_mask": "q-only", "most_joint_actions": 0}
_OF_RECURRENT: _Values = {
    "scale_symbols": False,
    "packed": False,
    "lambda_": None,
    "shorter_gammas": [],
    "normalize_values": False,
    "xla": False,
    "frame_stacks": False,
}
_OF_AN_AGENT: dict[str, _Values] = {
    "dqn": {"encoder": "by-shape", "frame_stacks": False},
    "lambda_dqn": {"encoder": "by-shape", "layer_norm": False, "xla": False, "frame_stacks": False},
    "recurrent_dqn": _OF_RECURRENT,
    "recurrent_sac": {**_OF_RECURRENT, "minimum_alpha": 0.0, "entropy_in_targets": True},
    "td3": {"layer_norm": False, "frame_stacks": False},
    **{agent: {"frame_stacks": False} for agent in ("dqn_rnn", "ddpg", "sac")},
    **{agent: {"saturation": 0.0} for agent in ("npg", "trpo")},
}

# The same for a folder of a format before 4, whose recurrent agents learned values as bands.
_BANDED = {
    "bands": True,
    "changes": False,
    "shortcut": False,
    "layer_norm": False,
    "memory_gain": 1.0,
    "exact_gain": 1.0,
}
_OF_A_BANDED_AGENT: dict[str, _Values] = {
    "recurrent_dqn": {**_BANDED, "choose_discount": False},
    "recurrent_sac": {**_BANDED, "shared_memory": False},
}
# Settings that only shaped an earlier learner's updates, so that the weights need none of them.
_GONE = {
    "recurrent_dqn": ("advantage_penalty", "longest_hold", "cautious_head", "recent_steps"),
    "recurrent_sac": ("recent_steps",),
}
_SYMBOL_ENCODERS = ("tfa_ext.networks:SymbolEncoder", "tfa_ext.networks._fields:SymbolEncoder")


def upgraded(config: StoredConfig, built_in: str | None) -> StoredConfig:
    """With today's settings. `built_in` names the preset that the run's is, or derives from."""
    if config.format_version < 3:
        config = _to_format_3(config, built_in)
    if config.format_version < 4:
        config = _to_format_4(config, built_in)
    if config.format_version < 5:
        config = _to_format_5(config, built_in)
    # A folder without this setting holds no average to act by.
    lacking = {"act_by_target": False} if built_in in _RECURRENT else {}
    gone = _GONE.get(built_in or "", ())
    kept = {name: value for name, value in config.settings.items() if name not in gone}
    return dataclasses.replace(config, settings={**lacking, **kept})


def _to_format_5(config: StoredConfig, built_in: str | None) -> StoredConfig:
    if built_in != "recurrent_dqn":
        return config
    values = {**config.settings, "novelty": False}
    # Bands were damped already.
    values["damp_advantages"] = values["bands"] or not values["shorter_gammas"]
    return dataclasses.replace(config, settings=values)


def _to_format_4(config: StoredConfig, built_in: str | None) -> StoredConfig:
    values = {**_OF_A_BANDED_AGENT.get(built_in or "", {}), **config.settings}
    if values.get("encoder") in _SYMBOL_ENCODERS:
        values["encoder"] = "tfa_ext.networks._fields:FieldEncoder(embed=False, scale_symbols=True)"
    return dataclasses.replace(config, settings=values)


def _to_format_3(config: StoredConfig, built_in: str | None) -> StoredConfig:
    values = {**_BEFORE_A_SETTING, **_OF_AN_AGENT.get(built_in or "", {}), **config.settings}
    unsettled = {"action_mask", "embed"}
    if values["action_mask"] == "q-only":
        # Only Q-learning obeyed a mask, and only the observation's field `mask`.
        values["action_mask"] = "mask" if built_in in _Q_LEARNING else "none"
    if values.get("encoder") == "by-shape":
        # A board's shape chose its network.
        values["encoder"] = ""
        unsettled.add("encoder")
    recodes_actions = values["most_joint_actions"] != 0
    if not recodes_actions:
        del values["most_joint_actions"]
    if built_in and values.get("xla"):
        # It meant "where that pays", and the decision was not stored.
        values["xla"] = None
        unsettled.add("xla")
    if built_in in _RECURRENT:
        values.update(action_record=False, longest_sequence=values.get("sequence_length"))
        if values["lambda_"] is not None:
            values["n_step"] = None
    return dataclasses.replace(
        config, settings=values, recodes_actions=recodes_actions, unsettled=frozenset(unsettled)
    )


def settled(config: StoredConfig, batch: "Batch") -> _Values:
    """The unsettled settings, as the values that read this task in the way that it was read."""
    if not config.unsettled:
        return {}
    import tensorflow as tf
    from tf_agents.specs import tensor_spec

    from tfa_ext.environments._wrappers import action_code, action_masks
    from tfa_ext.environments.janggi._network import pairs_squares
    from tfa_ext.networks import _plans

    values, found = config.settings, {"action_mask": "none"}
    sizes = action_code.part_sizes(tensor_spec.to_nest_array_spec(batch.action_spec()))
    spec = tensor_spec.from_spec(batch.observation_spec())
    masks = action_masks.offered(batch) if sizes and values["action_mask"] != "none" else []
    if values["action_mask"] == "mask":
        masks = [
            m for m in masks if m.path == ("mask",) and len(spec) > 1 and m.spec.shape == sizes
        ]
    if mask := next((m for m in masks if action_masks.layout(m.spec, sizes)), None):
        found["action_mask"] = "mask" if mask.name == "mask" else "auto"
        if mask.info_key is None:
            spec = action_masks.without(spec, mask.path)
    leaves = tf.nest.flatten(spec)
    if "encoder" in config.unsettled and not values.get("rnn_sizes"):
        is_bare = not (tf.nest.is_nested(spec) or values["previous_action_reward"])
        if is_bare and pairs_squares(spec.shape, sum(sizes)):
            return {**found, "encoder": _BOARD_ENCODER}
    # Flags were scaled only where some field needed embedding, as one of many actions does.
    has_flags = any(_plans.plan(leaf).values == "flags" for leaf in leaves)
    code = action_code.ActionCode(
        tensor_spec.to_nest_array_spec(batch.action_spec()), values.get("most_joint_actions")
    )
    leaves += tf.nest.flatten(tensor_spec.from_spec(code.spec)) * values["previous_action_reward"]
    if values.get("scale_symbols") and has_flags and not any(map(_plans.needs_embedding, leaves)):
        return {**found, "embed": False}
    return found


def is_same_code(config: StoredConfig, stored: str, now: str) -> bool:
    """Format 1 did not keep a partial's arguments."""
    return stored == (now.partition("(")[0] if config.format_version == 1 else now)


@contextlib.contextmanager
def under_old_names(agent: Any, prefix: str) -> Iterator[None]:
    """While a checkpoint is read. In format 1, a board's network is its pairing head alone."""
    from tfa_ext._tf._checkpoints import StoredGraph

    has_bare_head = StoredGraph(prefix).find("agent", "_q_network", "_trunk") is not None
    networks = (agent._q_network, agent._target_q_network) if has_bare_head else ()
    heads = [(network, network._head[0].head) for network in networks]
    for network, head in heads:
        network._track_trackable(head.trunk, "_trunk")
        network._track_trackable(head.squares, "_squares")
    try:
        yield
    finally:
        for network, _ in heads:
            for name in ("_trunk", "_squares"):
                network._delete_tracking(name)


def after_reading(version: int, policy: "TFPolicy", best: "BestWeights") -> None:
    """Before format 3, 1e-8 was added to every variance. The networks have learned with it."""
    from tfa_ext._tf._moments import Moments

    def widen() -> None:
        for module in policy.submodules:
            if isinstance(module, Moments):
                module.variance.assign_add(0 * module.variance + 1e-8)

    if version < 3:
        widen()
        with best.in_use():
            widen()
            best.remember()


def checkpoint_version(state: Mapping[str, Any]) -> int:
    """It stands in the state, which a checksum covers, since format 3."""
    return state.get("format_version", 2)
