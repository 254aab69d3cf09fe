"""Latency and size of a run's policy by each route: python -m benchmarks.serving RUN"""

import functools
import sys
import tempfile
from pathlib import Path

from benchmarks._measure import microseconds, on_one_core, print_table
from tfa_ext import environments
from tfa_ext.training import Run
from tfa_ext.training._evaluation.playback import Playback

import numpy as np
import onnxruntime
import tensorflow as tf


def main(folder: Path, scratch: Path) -> None:
    run, saved = Run.load(folder), tf.saved_model.load(str(folder / "policy"))
    files = {"onnxruntime": scratch / "policy.onnx", "TFLite": scratch / "policy.tflite"}
    for path in files.values():
        Playback(folder / "policy", run.settings.env, {}).convert(path, 0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(files["onnxruntime"], options)
    lite = tf.lite.Interpreter(str(files["TFLite"])).get_signature_runner()
    rows: dict[str, dict[str, float]] = {}
    for size in (1, 1000):
        step, state = (
            environments.load(run.settings.env, size).reset(),
            saved.get_initial_state(size),
        )
        named = {"observation": step.observation, "reward": step.reward}
        named["episode_start"] = step.is_first()
        named["state"] = np.zeros([size, session.get_inputs()[-3].shape[1]], np.float32)
        calls = {
            "`Run.predict`": functools.partial(run.predict, step.observation, state, step.reward),
            "SavedModel": functools.partial(saved.action, step, state),
            "onnxruntime": functools.partial(session.run, None, named),
            "TFLite": functools.partial(lite, **named),
        }
        for name, call in calls.items():
            rows.setdefault(name, {})[f"ms, batch {size:,}"] = microseconds(call) / 1000
    sizes = {name: path.stat().st_size for name, path in files.items()}
    sizes["SavedModel"] = sum(path.stat().st_size for path in (folder / "policy").rglob("*"))
    for name, size in sizes.items():
        rows[name]["file, MB"] = size / 1e6
    print_table("on one core", rows)


if __name__ == "__main__":
    on_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
