"""Changed settings, warm starts, and what a kill leaves in a folder."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.own_parts import Diary, Plain
from tfa_ext.training import Run
from tfa_ext.training._storage import files, records

WALK = "tests.toy_envs:Walk"
OBSERVATIONS = [[30, 50], [70, 50]]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """In a folder whose name TensorFlow would read as a pattern."""
    folder = tmp_path_factory.mktemp("run") / "lr[0.1]*?\\x"
    return Run(Plain, WALK, folder, verbose=False).learn(400)


@pytest.fixture
def folder(source, tmp_path):
    return shutil.copytree(source.root_dir, tmp_path / source.root_dir.name)


def test_a_resumed_run_takes_new_rates_from_its_present_step(source, folder):
    assert list(source.predict(OBSERVATIONS)[0]) == [0, 1]
    changed = {"learning_rate": 0.002, "updates_per_step": 2.0, "eval_interval": 50}
    run, diary = Run(Plain, WALK, folder, verbose=False, **changed), Diary()
    before = int(run.agent.train_step_counter)
    run.learn(500, diary)
    assert int(run.agent.train_step_counter) - before == 200
    assert diary.metrics["rate"] == pytest.approx(0.002)
    assert [row.step for row in run.evaluations] == [200, 400, 450, 500]
    old = {"learning_rate": 0.01, "updates_per_step": 0.5, "eval_interval": 200}
    record = [{"step": 400, "settings": {name: [old[name], changed[name]] for name in old}}]
    assert json.loads((folder / "config.json").read_text())["changes"] == record

    # As after a kill, which leaves only a checkpoint from before the change.
    shutil.rmtree(folder / "checkpoints/step-000000000500")
    run = Run.load(folder, verbose=False, trust=True).learn(450, diary)
    assert int(run.agent.train_step_counter) - before == 100
    assert diary.metrics["rate"] == pytest.approx(0.002)
    assert files.read_config(folder).changes == record


def test_behind_a_damaged_checkpoint_the_newest_rate_holds(folder):
    Run(Plain, WALK, folder, verbose=False, learning_rate=1e-4).learn(410)
    (folder / "checkpoints/step-000000000410/variables.index").write_bytes(b"")
    with pytest.warns(UserWarning, match="damaged"):
        run = Run(Plain, WALK, folder, verbose=False)
    assert (run.steps, float(run.agent._optimizer.learning_rate)) == (400, pytest.approx(1e-4))


def test_exports_know_their_step(source):
    best = max(reversed(source.evaluations), key=lambda row: row.return_mean)
    for name, step in (("policy", 400), ("best_policy", best.step)):
        export = shutil.copytree(source.root_dir / name, source.root_dir.parent / name)
        assert tf.saved_model.load(str(export)).get_train_step() == step


def test_a_warm_start_takes_weights_and_moments_but_no_counters(source, recwarn):
    run = Run(Plain, WALK, seed=5, init_from=source.root_dir)
    assert not [warning for warning in recwarn if "init_from" in str(warning.message)]
    for ours, theirs in zip(run.policy.variables(), source.policy.variables()):
        np.testing.assert_array_equal(ours, theirs)
    assert (run.steps, run.agent.train_step_counter, run.buffer.num_frames()) == (0, 0, 0)


def test_a_warm_start_names_what_does_not_fit(source, tmp_path):
    with pytest.warns(
        UserWarning, match=r"\[\[4, 16\], \[16\]\] here, \[\[2, 16\], \[16\]\] there"
    ):
        run = Run(Plain, "CartPole-v1", init_from=source.root_dir)
    last_layers = [
        [variable.numpy() for variable in each.policy.variables() if variable.shape == [16, 2]]
        for each in (run, source)
    ]
    assert last_layers[0] and np.array_equal(*last_layers)
    with pytest.warns(UserWarning, match=r"normalizer.moments.0 \(absent here\)"):
        Run(Plain, WALK, init_from=source.root_dir, normalize_observations=False)
    with pytest.raises(ValueError, match="No layer .* fits.*q_network"):
        Run(Plain, WALK, init_from=source.root_dir, width=5)
    with pytest.raises(ValueError, match="holds no run with an intact checkpoint"):
        Run(Plain, WALK, init_from=tmp_path)


def test_an_on_policy_warm_start_begins_its_schedule_anew(tmp_path, recwarn):
    sizes = {"num_envs": 2, "eval_episodes": 1, "xla": False, "learning_rate_steps": 100}
    sizes["rollout_length"] = 5
    first = Run("a2c", WALK, tmp_path, verbose=False, **sizes).learn(100)
    second, diary = Run("a2c", WALK, verbose=False, init_from=tmp_path, **sizes), Diary()
    assert second.evaluate(5) == first.evaluate(5)
    assert not [warning for warning in recwarn if "init_from" in str(warning.message)]
    second.learn(12, diary)
    assert diary.metrics["learning_rate"] > 0.8 * second.settings.learning_rate


def test_drafts_go_and_a_displaced_export_comes_back(folder):
    (folder / "policy").rename(folder / ".policy.old")
    for name in (".policy.partial", "checkpoints/.step-000000000777.partial", ".best_policy.old"):
        (folder / name).mkdir()
    (folder / ".eval.csv.partial").touch()
    (folder / ".notes.old").touch()
    with files.lock(folder):
        files.remove_drafts(folder)
    assert (folder / "policy/saved_model.pb").exists()
    assert {path.name for path in folder.rglob(".*")} - {".lock"} == {".notes.old"}


@pytest.mark.parametrize("tail", ["\0" * 200_000, "450,1" + "\0" * 9])
def test_a_tail_of_nul_bytes_costs_only_the_line_that_it_cuts(source, folder, tail):
    with (folder / "eval.csv").open("a") as file:
        file.write(tail)
    assert tuple(records.read_evaluations(folder)) == source.evaluations
