"""Says where a run trains, so that nobody waits on the CPU beside an idle card."""

import os
import subprocess
from collections.abc import Sequence

import tensorflow as tf

from tfa_ext._system import _versions

_SECONDS_TO_ANSWER = 10


def describe(weights: Sequence[tf.Variable]) -> str:
    places = {tf.DeviceSpec.from_string(each.device) for each in weights if each.trainable}
    gpus = tf.config.get_visible_devices("GPU")
    for index in sorted(place.device_index for place in places if place.device_type == "GPU"):
        # Several logical devices may share a card, and then their numbers are not the cards'.
        is_whole = len(gpus) == len(tf.config.list_logical_devices("GPU"))
        details = tf.config.experimental.get_device_details(gpus[index]) if is_whole else {}
        name = details.get("device_name")
        return f"Training on GPU {index}{f' ({name})' if name else ''}."
    if tf.config.list_physical_devices("GPU") or not (card := _nvidia_card()):
        return "Training on the CPU."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return f"Training on the CPU, since CUDA_VISIBLE_DEVICES hides this machine's {card}."
    return (
        f"Training on the CPU. This machine has an NVIDIA card, {card}, that TensorFlow cannot "
        f"use. It may lack the CUDA libraries. {_versions.how_to_install('gpu')}"
    )


def _nvidia_card() -> str:
    """The first one's name, as the driver's own tool gives it."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_SECONDS_TO_ANSWER, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").partition("\n")[0].strip()
