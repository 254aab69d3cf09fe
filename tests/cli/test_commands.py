"""The commands, as real processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tfa_ext import _run_files
from tfa_ext.cli import _common, _setting_flags
from tfa_ext.training import _settings

QUICK = ["--warmup_steps=50", "--eval_interval=100", "--buffer_size=2000", "--steps=400"]
WALK = ["--agent=dqn", "--env=tests.toy_envs:Walk", *QUICK]


def call(module, *arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    return subprocess.run(
        [sys.executable, "-m", f"tfa_ext.cli.{module}", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env={**environment, **variables},
        capture_output=True,
        text=True,
        timeout=300,
    )


def steps(folder):
    return [row.step for row in _run_files.read_evaluations(folder)]


@pytest.mark.quick
def test_train_is_quiet_and_eval_scores_and_films_its_export(tmp_path):
    result = call("train", "--env=CartPole-P", *QUICK, f"--root_dir={tmp_path}")
    assert result.returncode == 0, result.stderr
    assert [line.split(",")[0] for line in result.stderr.splitlines() if "eval return" in line][
        -1
    ] == "step 400/400"
    assert all(line.startswith("step ") for line in result.stderr.splitlines()), result.stderr

    result = call(
        "evaluate", tmp_path, "--policy=best", "--episodes=3", f"--gif={tmp_path}/play.gif"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "over 3 episodes of CartPole-P" in result.stdout
    assert Image.open(tmp_path / "play.gif").n_frames > 3


def test_a_run_survives_sigterm_ctrl_c_and_kill(tmp_path):
    command = "train", *WALK, f"--root_dir={tmp_path}"
    for name, status in (("SIGTERM", 143), ("SIGINT", 130)):
        before = max(steps(tmp_path), default=0)
        result = call(*command, WALK_FAULT=name, WALK_FAULT_AT="120")
        assert result.returncode == status, result.stderr
        assert "The same command resumes" in result.stderr
        assert max(steps(tmp_path)) > before
        assert (tmp_path / "policy/saved_model.pb").exists()
    # This dies after an evaluation that no checkpoint holds.
    before = steps(tmp_path)
    result = call(*command, "--steps=600", WALK_FAULT="SIGKILL", WALK_FAULT_AT="150")
    assert result.returncode == -signal.SIGKILL
    assert len(steps(tmp_path)) > len(before)
    assert call(*command, "--steps=600").returncode == 0
    assert (tmp_path / "eval.csv").read_text().count("\n") == 7
    assert steps(tmp_path) == [100, 200, 300, 400, 500, 600]


def test_a_sweep_goes_on_past_a_failure_and_skips_what_is_done(tmp_path):
    # Its runs have one thread, on which an environment's own graph must not wait for ever.
    command = (
        *("sweep", "--agents=dqn", "--envs=../Nowhere-v0,tests.toy_envs:GraphWalk", "--seeds=3"),
        *("--vary=hidden_sizes=4,4", *QUICK, f"--root_dir={tmp_path}/sweep"),
        "--steps=9000,dqn=400",
    )
    result = call(*command)
    assert result.returncode == 1
    assert "No environment is called" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["sweep"]
    (config,) = tmp_path.rglob("config.json")
    assert json.loads(config.read_text())["settings"]["hidden_sizes"] == [4, 4]
    assert "already finished" in call(*command, "--envs=tests.toy_envs:GraphWalk").stdout
    assert "| dqn | 1 | 400 |" in call("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train", "--gama=1"], "gamma"),
        (["train", "--agent=dqn", "--burn_in=3"], "dqn has no setting burn_in"),
        (["train", "--steps=many"], "--steps must be a whole number"),
        (["train", "--hidden_sizes=wide"], "sizes such as"),
        (["sweep", "--agents=dqn", "--envs=CartPole-P", "--vary=gamma=0.9,2"], "gamma must be"),
        (["train", "--agent=ppo", "--actors=2"], "Actors can feed these agents"),
        (["train", "--role=actor"], "--role and --address go together"),
        (["train", "--role=actor", "--address=here"], "HOST:PORT"),
        (["evaluate", "tests"], "holds no run"),
        (["report", "tests/cli"], "holds no run"),
    ],
)
def test_a_mistake_gets_one_line(command, message):
    result = call(*command)
    assert result.returncode
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("agent", _settings.AGENTS)
def test_help_is_short_and_every_setting_is_a_flag(agent):
    text = call("train", f"--agent={agent}", "--help").stdout
    assert len(text.splitlines()) < 60
    for name, value in _settings.defaults(agent).items():
        assert f"--{name}=" in text
        assert (
            _setting_flags.parse(name, _setting_flags.as_flag(name, value).partition("=")[2])
            == value
        )


def test_names_become_distinct_single_folders():
    names = [_common.folder_name(text) for text in ("..", "a/b", "a:b", "a_b", "x" * 300)]
    assert len(set(names)) == 5
    assert not any("/" in name or name.startswith(".") or len(name) > 120 for name in names)
