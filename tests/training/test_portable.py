"""ONNX and TFLite files act as `predict` does, and need no TensorFlow."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium import spaces
from tensorflow.lite.tools import flatbuffer_utils

import tfa_ext
from tfa_ext import environments, policies
from tfa_ext.networks import _cells
from tfa_ext.training import Run
from tfa_ext.training._evaluation import portable
from tfa_ext.training._evaluation.playback import Playback

SERVE = """
import importlib.util, json, sys

sys.path.append(sys.argv[2])
assert importlib.util.find_spec("tensorflow") is None
import numpy as np

if sys.argv[1].endswith(".onnx"):
    import onnxruntime

    session = onnxruntime.InferenceSession(sys.argv[1])
    width = session.get_inputs()[-3].shape[1]
    names = ["action", "next_state"]
    run = lambda **inputs: dict(zip(names, session.run(names, inputs)))
else:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(sys.argv[1]).get_signature_runner()
    width = run.get_input_details()["state"]["shape"][1]
state = np.zeros([7, width], np.float32)
for step, seen in enumerate(json.load(sys.stdin)):
    starts, rewards = np.arange(7) % 5 == step % 5, np.ones(7, np.float32)
    outputs = run(observation=np.float32(seen), reward=rewards, state=state, episode_start=starts)
    state = outputs["next_state"]
    print(np.column_stack([outputs["action"], state]).tolist())
"""


def served_without_tensorflow(path, observations):
    """By a Python that has no package but NumPy and the two runtimes."""
    (packages := path.parent / f"packages{path.suffix}").mkdir()
    for name in ("numpy", "onnxruntime", "ai_edge_litert"):
        source = Path(importlib.util.find_spec(name).origin).parent
        for folder in (source, *source.parent.glob(f"{name}.libs")):
            (packages / folder.name).symlink_to(folder)
    output = subprocess.check_output(
        [sys.executable, "-I", "-S", "-c", SERVE, path, packages],
        input=json.dumps(observations.tolist()),
        text=True,
    )
    return list(map(json.loads, output.splitlines()))


def task(action_space, mask_size=0):
    class Task(gymnasium.Env):
        observation_space = spaces.Box(-1, 1, (3,))
        if mask_size:
            observation_space = spaces.Dict(
                {"Seen": observation_space, "action_mask": spaces.MultiBinary(mask_size)}
            )

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.observe(), {}

        def step(self, action):
            return self.observe(), self.np_random.normal(), self.np_random.random() < 0.1, False, {}

        def observe(self):
            seen = self.np_random.uniform(-1, 1, 3).astype(np.float32)
            if not mask_size:
                return seen
            return {"Seen": seen, "action_mask": np.arange(mask_size) != self.np_random.integers(2)}

    Task.action_space = action_space
    return Task


def exported(agent, env, folder, **settings):
    """With random weights, since some heads start at zero."""
    run = Run(agent, env, verbose=False, **settings)
    for variable in run.policy.trainable_variables:
        variable.assign_add(tf.random.normal(variable.shape, stddev=0.2))
    policies.export(run.policy, folder / "policy")
    return run, Playback(folder / "policy", env, {})


@pytest.mark.skipif(not importlib.util.find_spec("ai_edge_litert"), reason="not for Intel Macs")
def test_every_cell_converts_and_serves_any_batch_without_tensorflow(tmp_path):
    made_of_others = "hybrid", "combined", "taped"
    simple = [kind for name, kind in _cells.CELLS.items() if name not in made_of_others]
    kinds = dict(enumerate(simple, 4))
    cell, sizes = lambda size: kinds[size](size), tuple(kinds)
    env = task(spaces.Discrete(3, start=-1))
    run, playback = exported("recurrent_dqn", env, tmp_path, cell=cell, rnn_sizes=sizes)
    assert playback.convert(tmp_path / "p.tflite", 0) == playback.convert(tmp_path / "p.onnx", 0)

    observations = np.random.default_rng(0).uniform(-1, 1, (12, 7, 3)).astype(np.float32)
    state, wanted = run.policy.get_initial_state(7), []
    for step, seen in enumerate(observations):
        action, state = run.predict(seen, state, 1.0, np.arange(7) % 5 == step % 5)
        wanted.append(np.column_stack([action, *tf.nest.flatten(state)]))
    for name in ("p.onnx", "p.tflite"):
        got = served_without_tensorflow(tmp_path / name, observations)
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        pytest.param("dqn", task(spaces.MultiDiscrete([2, 3]), 6), marks=pytest.mark.quick),
        ("sac", task(spaces.Dict(gas=spaces.Box(0, 1, (2,)), fixed=spaces.Box(1, 1, (1,))))),
        ("ppo", task(spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-1, 1, (1,), np.float64)]))),
    ],
)
def test_masks_and_every_kind_of_action_convert(agent, env, tmp_path):
    _, playback = exported(agent, env, tmp_path, hidden_sizes=(8,))
    for name in ("p.onnx", "p.tflite"):
        assert playback.convert(tmp_path / name, 0) == 800
        assert (tmp_path / name).stat().st_size


def test_a_file_that_acts_differently_is_not_left_behind(tmp_path, monkeypatch):
    _, playback = exported("dqn", task(spaces.Discrete(3)), tmp_path, hidden_sizes=())

    def always_one(inputs):
        return {"action": np.ones(len(inputs["state"]), int), "next_state": inputs["state"]}

    monkeypatch.setattr(portable, "_onnx", lambda *_: (b"wrong", always_one))
    with pytest.raises(ValueError, match="actions differently"):
        playback.convert(tmp_path / "p.onnx", 0)
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


@pytest.mark.quick
def test_every_export_takes_the_applied_action_and_the_files_describe_themselves(tmp_path):
    """It also guards TFLite's tools for metadata, which TensorFlow does not make public."""
    space = spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.Box(0, 4, (1,))])
    env = task(space)
    settings = {"hidden_sizes": (8,), "previous_action_reward": True, "most_joint_actions": 6}
    run, _ = exported("ppo", env, tmp_path, **settings)
    saved, batch = tf.saved_model.load(str(tmp_path / "policy")), environments.load(env, 3, 0)
    applied = np.int32([[2, 0]] * 3), np.float32([[3.5]] * 3)
    batch.reset()
    step = batch.step(applied)
    state = saved.with_previous_action(saved.get_initial_state(3), applied)
    assert state[1][0].numpy().tolist() == [4] * 3
    wanted = run.policy.action(step, state).action[1]
    assert not np.allclose(wanted, saved.action(step, saved.get_initial_state(3)).action[1])

    for name in ("p.onnx", "p.tflite"):
        assert portable.write(saved, batch, tmp_path / name, takes_previous_action=True) == 800
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    lite = tf.lite.Interpreter(str(tmp_path / "p.tflite")).get_signature_runner()
    inputs = {"observation": step.observation, "reward": step.reward}
    inputs.update(state=np.zeros([3, 2], np.float32), episode_start=np.zeros(3, bool))
    inputs.update(previous_action_0=applied[0], previous_action_1=applied[1])
    for found in (session.run(["action_1"], inputs)[0], lite(**inputs)["action_1"]):
        np.testing.assert_allclose(found, wanted, atol=1e-4)

    metadata = session.get_modelmeta().custom_metadata_map
    model = flatbuffer_utils.read_model(str(tmp_path / "p.tflite"))
    in_lite = {e.name.decode(): bytes(model.buffers[e.buffer].data) for e in model.metadata}
    assert {key: in_lite[key].decode() for key in metadata} == metadata
    assert (metadata["tfa_ext.version"], metadata["tfa_ext.step"]) == (tfa_ext.__version__, "-1")
    described = json.loads(metadata["tfa_ext.inputs"])
    assert described.keys() == inputs.keys()
    assert described["previous_action_0"]["low"] == [1, -1]


def test_an_older_export_cannot_be_told_its_action(tmp_path):
    policy = tf.saved_model.load(
        str(Path(__file__).parents[1] / "stored/exports_of_0_2/cartpole-p/policy")
    )
    vars(policy).pop("with_previous_action", None)
    with pytest.raises(ValueError, match="Write it again"):
        portable.write(policy, environments.load("CartPole-P"), tmp_path / "p.onnx", True)
