"""Decides which of a task's fields, if any, holds its legal actions."""

import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._wrappers import action_masks
from tfa_ext.environments._wrappers.action_masks import FIELD, Offer


def find(batch: Batch, sizes: tuple[int, ...], wanted: str) -> Offer | None:
    """`sizes` are the integer actions', and `wanted` is the setting `action_mask`."""
    if wanted == "none" or not sizes:
        return None
    name = "mask" if wanted == "mask" or (batch.task and batch.task.has_mask) else FIELD
    offers = action_masks.offered(batch)
    fitting = [offer for offer in offers if action_masks.layout(offer.spec, sizes)]
    if mask := next((offer for offer in fitting if offer.name == name), None):
        return mask
    for offer in offers:
        if offer.name == name:
            raise ValueError(
                f"{offer} has the shape {shapes_of(offer.spec)}, but a mask needs {sum(sizes)} "
                "flags, one for each value of each integer action. Fix it or, if it is something "
                "else, pass action_mask=none."
            )
    if wanted == "mask":
        raise ValueError(
            "action_mask=mask needs a field or an info entry called mask. Leave it out."
        )
    for offer in fitting:
        raise ValueError(
            f"{offer} has a flag for each action, and may or may not mark the legal ones. Pass "
            "action_mask=mask if it does, and action_mask=none if it is something else."
        )
    batch.validator.late_masks = (FIELD,)
    return None


def shapes_of(spec: Nest) -> Nest:
    return tf.nest.map_structure(lambda leaf: list(leaf.shape), _graph.plain(spec))
