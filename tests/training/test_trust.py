"""A folder from a stranger runs nothing."""

import json
import shutil
import sys

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep

from tests.commands import ROOT, call
from tfa_ext import environments, policies, training
from tfa_ext._tf import _saved_models
from tfa_ext.training import Run

THEIRS = """
from tfa_ext import environments, networks
build = networks.FieldEncoder
"""
HOST = """
from tfa_ext import environments
def wrap(inner):
    return environments.load(inner)
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    with Run("dqn", "CartPole-v1", folder, verbose=False, xla=False, buffer_size=100) as run:
        run.save()
    return folder


@pytest.fixture
def naming(saved, tmp_path, monkeypatch):
    """Gives a copy of the run, with other settings in its config.json."""
    (tmp_path / "theirs.py").write_text(THEIRS)
    (tmp_path / "host.py").write_text(HOST)
    monkeypatch.syspath_prepend(tmp_path)

    def folder(**settings):
        path = shutil.copytree(saved, tmp_path / "run") / "config.json"
        config = json.loads(path.read_text())
        path.write_text(json.dumps({**config, "settings": {**config["settings"], **settings}}))
        return path.parent

    yield folder
    sys.modules.pop("theirs", None)


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": "theirs:build"},
        {"encoder": "theirs.build"},
        {"encoder": "theirs"},
        {"encoder": "theirs.build(embed=True)"},
        {"encoder": "tfa_ext.networks.FieldEncoder.__init__"},
        {"env": "theirs:build"},
        {"env": "gymnasium/theirs:Maze-v0"},
    ],
    ids=str,
)
def test_no_spelling_of_a_name_is_imported(naming, settings):
    with pytest.raises(ValueError, match=f"names: {next(iter(settings))}=.*trust=True"):
        Run.load(naming(**settings))
    assert "theirs" not in sys.modules


def test_a_name_is_refused_wherever_it_reaches_the_importer(naming):
    folder = naming(env="host:wrap", env_options={"inner": "theirs:build"})
    with pytest.raises(ValueError, match="names: env_options=.*theirs:build"):
        Run.load(folder, "host:wrap")
    assert "theirs" not in sys.modules


@pytest.mark.parametrize("consent", [{"trust": True}, {"encoder": "theirs.build"}], ids=str)
def test_code_runs_if_it_is_trusted_or_named_again(naming, consent):
    Run.load(naming(encoder="theirs.build"), **consent).close()
    assert "theirs" in sys.modules


def test_the_commands_list_what_a_folder_names(naming, tmp_path):
    folder = naming(env="os:mkdir", env_options={"path": str(tmp_path / "ran")}, encoder="a:B")
    assert "env=os:mkdir, encoder=a:B" in call("train", f"--root_dir={folder}").stderr
    assert "env=os:mkdir" in call("evaluate", folder).stderr
    assert not (tmp_path / "ran").exists()


def model_that(work, folder):
    model = tf.Module()
    model.count = tf.Variable(0)
    model.action = tf.function(work, [tf.TensorSpec([], tf.bool)], autograph=False)
    tf.saved_model.save(model, str(folder))
    return folder


@pytest.mark.parametrize(
    ("op", "work"),
    [
        ("WriteFile", lambda path: tf.io.write_file(path, "text")),
        ("ReadFile", tf.io.read_file),
        ("PrintV2", lambda path: tf.print("text", output_stream=f"file://{path}")),
        ("SaveV2", lambda path: tf.raw_ops.SaveV2(prefix=path, **SAVED)),
    ],
)
def test_an_op_that_touches_files_is_refused_at_any_depth(op, work, tmp_path):
    def branch():
        work(str(tmp_path / "marker"))
        return True

    folder = model_that(lambda flag: tf.cond(flag, branch, lambda: False), tmp_path / "model")
    with pytest.raises(ValueError, match=f"'{op}'.* Way out"):
        _saved_models.load_harmless(folder, "Way out")


SAVED = {"tensor_names": ["a"], "shape_and_slices": [""], "tensors": [1.0]}


def test_a_models_own_saver_is_let_through_only_while_nothing_can_call_it(tmp_path):
    path = model_that(tf.logical_not, tmp_path) / "saved_model.pb"
    assert _saved_models.load_harmless(tmp_path, "").action(False)

    model = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    (graph,) = model.meta_graphs
    names = [function.signature.name for function in graph.graph_def.library.function]
    saver = next(name for name in names if "traced_save" in name)
    graph.object_graph_def.nodes.add().bare_concrete_function.concrete_function_name = saver
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="SaveV2"):
        _saved_models.load_harmless(tmp_path, "")

    graph.ClearField("object_graph_def")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="no SavedModel of TensorFlow 2"):
        _saved_models.load_harmless(tmp_path, "")


def test_a_runs_export_is_checked_unless_it_is_trusted(saved, tmp_path):
    class Writing(TFPolicy):
        def _action(self, time_step, policy_state, seed=None):
            tf.io.write_file(str(tmp_path / "marker"), "text")
            return PolicyStep(tf.cast(0 * time_step.step_type, tf.int64), ())

    env, folder = environments.load("CartPole-v1"), shutil.copytree(saved, tmp_path / "run")
    shutil.rmtree(folder / "checkpoints")
    specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
    policies.export(Writing(*specs), folder / "policy")
    for controller in (folder, folder / "policy"):
        with pytest.raises(ValueError, match="WriteFile.*trust=True"):
            training.compare("random", controller)
    assert not (tmp_path / "marker").exists()
    training.evaluate(folder, episodes=1, trust=True)
    assert (tmp_path / "marker").exists()


@pytest.mark.quick
def test_our_own_exports_need_no_trust(saved):
    for folder in [saved / "policy", *ROOT.glob("pretrained/*/policy")]:
        assert _saved_models.load_harmless(folder, "").model_variables
