"""Containers, GPUs and Windows, as far as stand-ins can show them."""

import ast
import ntpath
import os
import signal
import subprocess
import sys
from pathlib import Path, PureWindowsPath
from unittest import mock

import pytest
import tensorflow as tf

from tests import rows as R
from tests.commands import ROOT, call, output_of
from tfa_ext import replay_buffers
from tfa_ext._system import _memory, _paths, _signals
from tfa_ext._tf import _graph, _xla
from tfa_ext.training import Run
from tfa_ext.training._storage import records

GIB = 2**30
V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("0::/", "", ("memory.max", "memory.current", "inactive_file")),
        ("5:memory:/docker/abc", "memory", V1),
    ],
)
def test_the_memory_guard_knows_a_cgroups_limit(line, folder, names, tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    texts = {"own": f"3:cpu:/\n{line}\n", "job/step/memory.max": "max\n"}
    texts |= {Path(folder, names[0]): f"{GIB}\n", Path(folder, names[1]): f"{GIB - 100}\n"}
    texts[Path(folder, "memory.stat")] = f"anon 5\n{names[2]} {GIB // 4}\n"
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(_memory, "_CGROUPS", tmp_path)
    assert _memory.available() == GIB // 4 + 100
    with pytest.raises(ValueError, match="0.3 GiB of memory are free. Lower max_length"):
        replay_buffers.SequenceReplayBuffer(R.SPEC, 1, 2 * 10**7)


ON_ONE_CPU = """
import os, runpy, sys
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
if sys.argv[1:]:
    runpy.run_module("tfa_ext.cli.train", run_name="__main__")
from tfa_ext.training import Run
Run("dqn", "tests.toy_envs:GraphWalk", xla=False, eval_episodes=1).learn(20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_setaffinity")
@pytest.mark.parametrize("door", ["command", "Python"])
def test_one_allowed_cpu_serves_an_environment_that_calls_tensorflow(door, tmp_path):
    flags = ["--agent=dqn", "--env=tests.toy_envs:GraphWalk", "--steps=20", "--noxla"]
    flags += ["--eval_episodes=1", f"--root_dir={tmp_path}"]
    command = [sys.executable, "-c", ON_ONE_CPU, *flags * (door == "command")]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run(command, cwd=ROOT, env=plain, capture_output=True, timeout=200)
    assert result.returncode == 0, result.stderr


def test_a_sweep_keeps_to_the_usable_cpus(tmp_path):
    flags = "--agents=dqn", "--envs=Nowhere-v0", "--seeds=0,1", f"--root_dir={tmp_path}"
    (tmp_path / "Nowhere-v0").touch()
    assert "Runs: 2, 1 at a time" in call("sweep", *flags, LOKY_MAX_CPU_COUNT="1").stdout


def test_a_buffer_on_a_gpu_is_judged_by_that_devices_memory(monkeypatch):
    monkeypatch.setattr(_graph, "current_device", lambda: "/device:GPU:0")
    monkeypatch.setattr(_memory, "available", lambda: 0)
    assert replay_buffers.SequenceReplayBuffer(R.SPEC, 1, 2 * 10**6).capacity == 2 * 10**6
    full = tf.errors.ResourceExhaustedError(None, None, "OOM")
    with (
        mock.patch.object(tf, "zeros", side_effect=full),
        pytest.raises(ValueError, match="device cannot hold"),
    ):
        replay_buffers.SequenceReplayBuffer(R.SPEC, 1, 100)


@pytest.mark.parametrize(("has_xla", "settings"), [(True, {"xla": False}), (False, {})])
def test_nothing_is_compiled_under_noxla_or_on_a_device_without_it(has_xla, settings, monkeypatch):
    function = tf.function

    def never_compiled(*args, jit_compile=None, **options):
        assert not jit_compile
        return function(*args, **options)

    monkeypatch.setattr(tf, "function", never_compiled)
    monkeypatch.setattr(_xla, "_works", lambda: has_xla)
    sizes = {"rnn_sizes": (4,), "cell": "lru", "warmup_steps": 20, "eval_episodes": 1}
    with Run("recurrent_dqn", "CartPole-P", verbose=False, **sizes, **settings) as run:
        assert run.learn(300).agent.train_step_counter > 0


def test_a_windows_path_needs_no_link():
    names = {}
    source = Path(_paths.__file__).read_text(encoding="utf-8")
    with mock.patch.dict(sys.modules, os=mock.Mock(path=ntpath, sep="\\")):
        exec(source, names)
    names["Path"] = PureWindowsPath
    folder = PureWindowsPath("C:/runs/CartPole-v1")
    assert names["literal"](folder) == folder


def test_no_range_that_meets_a_tensor_has_numpys_default_integer():
    """On Windows that is int32 under NumPy 1."""
    for folder in ("replay_buffers", "_tf", "training"):
        for path in (ROOT / "tfa_ext" / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Call) and ast.unparse(node.func) == "np.arange":
                    assert "dtype" in [word.arg for word in node.keywords], (path, node.lineno)


@pytest.mark.parametrize("command", ["train", "evaluate", "sweep", "report"])
def test_help_prints_in_windows_usual_encoding(command):
    assert "--" in output_of(command, "--help", PYTHONIOENCODING="cp1252")


def test_on_windows_a_sweep_stops_its_runs_with_ctrl_break(monkeypatch):
    monkeypatch.setattr(signal, "CTRL_BREAK_EVENT", 1, raising=False)
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 512, raising=False)
    with mock.patch.object(subprocess, "Popen") as start:
        _signals.ask_to_stop(_signals.start_stoppable(["train"]))
    start.assert_called_once_with(["train"], creationflags=512)
    start.return_value.send_signal.assert_called_once_with(1)


def test_evaluations_wait_beside_a_file_that_a_spreadsheet_holds(tmp_path):
    rows, replace = [records.EvalRow(step, 1.0, 0.0, 2.0) for step in (1, 2, 3)], Path.replace

    def held_open(draft, target):
        if target.name == "eval.csv":
            raise PermissionError(13, "The file is being used by another process")
        return replace(draft, target)

    records.write_evaluations(tmp_path, rows[:1])
    with mock.patch.object(Path, "replace", held_open):
        records.write_evaluations(tmp_path, rows[:2])
    assert records.read_evaluations(tmp_path) == rows[:2]
    records.write_evaluations(tmp_path, rows)
    assert records.read_evaluations(tmp_path) == rows
    assert [path.name for path in tmp_path.iterdir()] == ["eval.csv"]
