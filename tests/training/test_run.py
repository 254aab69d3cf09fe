import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tfa_ext import environments
from tfa_ext.training import Run, _randomness
from tfa_ext.training._evaluation.playback import Playback
from tfa_ext.training._storage import checkpoints, files, records

WALK = "tests.toy_envs:Walk"
QUICK = {"warmup_steps": 50, "eval_interval": 200, "buffer_size": 2000, "verbose": False}


def walk_run(folder=None, **settings):
    return Run(
        "dqn",
        WALK,
        folder,
        **{**QUICK, "epsilon_steps": 300, "gamma": 0.5, "xla": False, **settings},
    )


def steps_and_returns(folder):
    return [row[:3] for row in records.read_evaluations(folder)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run of 600 steps, with checkpoints at 400 and 600."""
    return walk_run(tmp_path_factory.mktemp("run")).learn(400).learn(600)


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished.root_dir, tmp_path / "copy")


def test_a_run_learns_and_leaves_a_whole_folder(finished):
    folder = finished.root_dir
    assert (folder / "eval.csv").read_text().startswith("step,return_mean,return_std,seconds\n")
    assert [row[0] for row in steps_and_returns(folder)] == [200, 400, 600]
    config = json.loads((folder / "config.json").read_text())
    assert (config["format_version"], config["finished"], config["settings"]["gamma"]) == (
        5,
        True,
        0.5,
    )
    events = [
        e
        for path in (folder / "tensorboard").iterdir()
        for e in tf.compat.v1.train.summary_iterator(str(path))
    ]
    assert {"eval/return_mean", "train/loss"} <= {v.tag for e in events for v in e.summary.value}
    actions, _ = finished.predict([[30, 50], [70, 50]])
    assert list(actions) == [0, 1]
    assert finished.predict([70, 50])[0] == 1


def test_the_same_seed_gives_the_same_returns(finished, tmp_path):
    walk_run(tmp_path / "same").learn(600)
    assert steps_and_returns(tmp_path / "same") == steps_and_returns(finished.root_dir)
    assert walk_run(seed=1).evaluate(20).returns != walk_run().evaluate(20).returns


def test_loading_restores_everything_and_a_larger_budget_extends(finished, folder):
    run = Run.load(folder, WALK, verbose=False)
    assert run.evaluate(20) == finished.evaluate(20)
    assert run.buffer.num_frames() == finished.buffer.num_frames()
    run.learn(500)
    assert run.steps == 600
    assert steps_and_returns(folder) == steps_and_returns(finished.root_dir)
    # The optimiser has not stepped yet, so saving now must not lose its moments.
    run.save(folder / "again")
    saved, again = (
        tf.train.load_checkpoint(str(f / "checkpoints/step-000000000600/variables"))
        for f in (folder, folder / "again")
    )
    names = [name for name in saved.get_variable_to_shape_map() if name.endswith("VARIABLE_VALUE")]
    assert any("OPTIMIZER_SLOT" in name for name in names)
    for name in names:
        np.testing.assert_array_equal(saved.get_tensor(name), again.get_tensor(name))
    run.learn(900)
    assert [row[0] for row in steps_and_returns(folder)] == [200, 400, 600, 800, 900]


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete", "manifest", "version"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(folder, damage):
    newest = folder / "checkpoints/step-000000000600"
    path = (
        newest / "manifest.json"
        if damage in ("manifest", "version")
        else next(newest.glob("*.data-*"))
    )
    content = path.read_bytes()
    changed = {
        "flip": content[:99] + bytes([content[99] ^ 1]) + content[100:],
        "version": content.replace(b'"format_version": 3', b'"format_version": 7'),
    }
    path.write_bytes(changed.get(damage, content[:99]))
    if damage == "delete":
        path.unlink()
    with pytest.warns(UserWarning, match="damaged"):
        run = walk_run(folder)
    assert run.steps == 400
    if damage == "flip":
        run.learn(600)
        assert [row[0] for row in steps_and_returns(folder)] == [200, 400, 600]


def test_with_every_checkpoint_damaged_nothing_is_overwritten(folder):
    for path in folder.glob("checkpoints/*/variables.index"):
        path.write_bytes(b"")
    with pytest.raises(ValueError, match="Every checkpoint"):
        walk_run(folder)
    assert len(steps_and_returns(folder)) == 3


def test_a_folder_without_checkpoints_opens_trained_and_loses_no_result(finished, folder):
    def contents():
        return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}

    shutil.rmtree(folder / "checkpoints")
    before = contents()
    with Run.load(folder, WALK, verbose=False) as run:
        assert (run.steps, run.evaluate(20)) == (600, finished.evaluate(20))
        assert list(run.predict([[30, 50], [70, 50]])[0]) == [0, 1]
        for write in (run.save, lambda: run.learn(800)):
            with pytest.raises(ValueError, match="init_from"):
                write()
    assert walk_run(init_from=folder).evaluate(20) == finished.evaluate(20)
    assert contents() == before


def test_a_full_disk_keeps_the_last_checkpoint(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    run = walk_run(folder)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*intact"):
        patch.setattr(checkpoints, "_checksum", lambda *_, **__: full())
        run.learn(800)
    assert len(list((folder / "checkpoints").iterdir())) == 2
    assert walk_run(folder).steps == 600


def test_nan_keeps_the_last_checkpoint(tmp_path):
    run = walk_run(tmp_path, env_options={"fault": "nan", "fault_at": 300}).learn(200)
    with pytest.raises(FloatingPointError, match="environment returned NaN"):
        run.learn(400)
    with pytest.raises(RuntimeError, match="Run.load"):
        run.save()
    assert Run.load(tmp_path, WALK).steps == 200


def test_other_settings_a_second_process_and_a_newer_format_are_refused(folder):
    with pytest.raises(ValueError, match="gamma is 0.5 there, not 0.9"):
        walk_run(folder, gamma=0.9)
    with files.lock(folder), pytest.raises(RuntimeError, match="Another process"):
        walk_run(folder, checkpoint_seconds=5).learn(700)
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"format_version": 5', '"format_version": 6'))
    with pytest.raises(NotImplementedError, match="Upgrade"):
        walk_run(folder)


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        ("ppo2", {}, "Choose one of"),
        ("dqn", {"gama": 0.9}, "Did you mean gamma"),
        ("dqn", {"gamma": 1.5}, "between 0 and 1"),
        ("dqn", {"learning_rate": float("nan")}, "learning_rate"),
        ("dqn", {"batch_size": 2.5}, "type int"),
        ("recurrent_dqn", {"stride": 99, "sequence_length": 9}, "Lower stride"),
        ("recurrent_dqn", {"buffer_size": 16}, "buffer_size"),
        ("dqn", {"env": "Pendulum-P"}, "use a SAC or PPO agent"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(agent, settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        Run(agent, root_dir=tmp_path / "run", **{"env": WALK, **settings})
    assert not (tmp_path / "run").exists()


def test_the_best_export_is_the_policy_of_the_best_evaluation(tmp_path):
    run = Run("dqn", "CartPole-v1", tmp_path, **QUICK, learning_rate=0.3, xla=False)
    # At this rate the return soon falls, but where it does depends on the processor's rounding.
    for steps in range(1000, 5000, 200):
        run.learn(steps)
        rows = records.read_evaluations(tmp_path)
        best = max(reversed(rows), key=lambda row: row.return_mean)
        if best != rows[-1]:
            break
    assert best != rows[-1]
    for name, row in (("best_policy", best), ("policy", rows[-1])):
        result = Playback(tmp_path / name, "CartPole-v1", {}).evaluate(
            10, _randomness.derive(0, _randomness.EVALUATION, row.step)
        )
        assert result.mean == row.return_mean


PLAY_EXPORT = """
import collections, json, sys
sys.modules.update(tfa_ext=None, tf_agents=None, tensorflow_probability=None)
import tensorflow as tf
policy = tf.saved_model.load(sys.argv[1])
state, actions = policy.get_initial_state(1), []
TimeStep = collections.namedtuple("TimeStep", "step_type reward discount observation")
for t, (observation, reward) in enumerate(json.loads(sys.argv[2])):
    step = TimeStep(*(tf.constant([value]) for value in (min(t, 1), reward, 1.0, observation)))
    action, state, _ = policy.action(step, state)
    actions.append(action.numpy()[0].tolist())
print(json.dumps(actions))
"""


@pytest.mark.parametrize(
    ("agent", "env_name", "settings"),
    [
        pytest.param(
            "recurrent_dqn", "CartPole-P", {"priority_exponent": 0.6}, marks=pytest.mark.quick
        ),
        ("recurrent_sac", "Pendulum-V", {"sequence_length": 0}),
        ("dqn_rnn", "CartPole-V", {"normalize_observations": True, "sequence_length": 4}),
        ("a2c", "Pendulum-v1", {"xla": False, "learning_rate": 0.05}),
    ],
)
def test_exports_act_alike_with_tensorflow_alone_and_in_tflite(agent, env_name, settings, tmp_path):
    sizes = {"verbose": False} if agent == "a2c" else QUICK
    run = Run(agent, env_name, tmp_path, **sizes, **settings).learn(200)
    env = environments.load(env_name, seed=0)
    step, state, inputs, actions = env.reset(), None, [], []
    for _ in range(8):
        inputs.append((step.observation[0].tolist(), float(step.reward[0])))
        action, state = run.predict(step.observation[0], state, step.reward[0])
        actions.append(action)
        step = env.step(action[None])

    command = [sys.executable, "-c", PLAY_EXPORT, str(tmp_path / "policy"), json.dumps(inputs)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(json.loads(result.stdout), actions, atol=1e-5)

    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(tmp_path / "policy"), signature_keys=["action"]
    )
    runner = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
    feed = {
        name: np.zeros(d["shape"], d["dtype"]) for name, d in runner.get_input_details().items()
    }
    feed[next(name for name in feed if "observation" in name)][0] = inputs[0][0]
    np.testing.assert_allclose(runner(**feed)["action"][0], actions[0], atol=1e-5)


def test_stock_dqn_with_an_lstm_learns_alternation():
    run = Run(
        "dqn_rnn",
        "Alternation-v0",
        max_episode_steps=12,
        updates_per_step=0.1,
        epsilon_steps=1000,
        **QUICK,
    )
    assert run.learn(3000).evaluate(1).mean == 120
