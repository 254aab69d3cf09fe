"""The commands, as real processes."""

import json
import signal

import onnx
import pytest
from PIL import Image

import tfa_ext
from tests.commands import call, output_of
from tfa_ext._system._setting import settings_of
from tfa_ext.cli import _common, _setting_flags
from tfa_ext.training import _config
from tfa_ext.training._storage import records

QUICK = ["--warmup_steps=50", "--eval_interval=100", "--buffer_size=2000", "--steps=400"]
WALK = ["--agent=dqn", "--env=tests.toy_envs:Walk", *QUICK, "--noxla"]


def steps(folder):
    return [row.step for row in records.read_evaluations(folder)]


@pytest.mark.quick
def test_train_is_quiet_and_eval_scores_and_films_its_export(tmp_path):
    result = call("train", "--env=CartPole-P", "--cell=lru", *QUICK, f"--root_dir={tmp_path}")
    assert result.returncode == 0, result.stderr
    assert [line.split(",")[0] for line in result.stderr.splitlines() if "eval return" in line][
        -1
    ] == "step 400/400"
    reading, _, progress = result.stderr.partition("  time limit: 500 steps\n")
    device, *reading = reading.splitlines()
    assert device.startswith("Training on ")
    assert reading == [
        "Reading CartPole-P as",
        "  observation: float32 [2], floats, normalised",
        "  also seen: the previous action and reward",
        "  action: one of 2",
        "  mask: none",
    ]
    compiling, compiled, *progress = progress.splitlines()
    assert compiling == "step 0/400, compiling, which can take a minute"
    assert compiled == "XLA compiles all but the environment, which is written in Python."
    assert all(line.startswith("step ") for line in progress), result.stderr

    result = call(
        *("evaluate", tmp_path, "--policy=best", "--episodes=4", f"--gif={tmp_path}/play.gif"),
        *("--memory", "--trace", "--against=random", f"--export={tmp_path}/policy.onnx"),
        "--previous_action",
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "over 4 episodes of CartPole-P" in result.stdout and "The policy needs" in result.stdout
    assert "Trial 1 of" in result.stdout and "played by random" in result.stdout
    assert all((tmp_path / name).exists() for name in ("memory.png", "policy.onnx", "trace.png"))
    assert "previous_action" in {
        each.name for each in onnx.load(tmp_path / "policy.onnx").graph.input
    }
    assert "predicted_value" in (tmp_path / "trace.csv").read_text()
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
    # Without --steps, it goes on to the 600 that were planned.
    assert call("train", f"--root_dir={tmp_path}", "--trust").returncode == 0
    assert (tmp_path / "eval.csv").read_text().count("\n") == 7
    assert steps(tmp_path) == [100, 200, 300, 400, 500, 600]


def test_a_sweep_goes_on_past_a_failure_and_skips_what_is_done(tmp_path):
    # Its runs have one thread, on which an environment's own graph must not wait for ever.
    command = (
        *("sweep", "--agents=dqn", "--seeds=3"),
        "--envs=../Nowhere-v0,tests.toy_envs:GraphWalk,ppo=CartPole-v1",
        *("--vary=hidden_sizes=4,4", *QUICK, f"--root_dir={tmp_path}/sweep"),
        "--steps=9000,dqn=400",
        "--baseline=random",
        "--noxla",
    )
    result = call(*command)
    assert result.returncode == 1
    assert "No environment is called" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["sweep"]
    (config,) = tmp_path.rglob("config.json")
    assert json.loads(config.read_text())["settings"]["hidden_sizes"] == [4, 4]
    assert "already finished" in call(*command, "--envs=dqn=tests.toy_envs:GraphWalk").stdout
    report = call("report", tmp_path).stdout
    assert "| dqn | 1 | 400 |" in report and "GraphWalk | random | 100 |" in report


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train", "--gama=1"], "gamma"),
        (["sweep", "--agents=dqn", "--envs=dnq=CartPole-v1"], "is not an agent"),
        (["sweep", "--agents=dqn", "--envs=ppo=CartPole-v1"], "not in --agents"),
        (["train", "--agent=dqn", "--burn_in=3"], "dqn has no setting burn_in"),
        (["train", "--steps=many"], "--steps must be a whole number"),
        (["train", "--hidden_sizes=wide"], "sizes such as"),
        (["sweep", "--agents=dqn", "--envs=CartPole-P", "--vary=gamma=0.9,2"], "gamma must be"),
        (["train", "--agent=ppo", "--role=actor", "--address=127.0.0.1:1"], "serves these agents"),
        (["train", "--role=server", "--address=127.0.0.1:1"], "then pass --listen_on_network"),
        (["train", "--role=actor"], "--role and --address go together"),
        (["train", "--role=actor", "--address=here"], "HOST:PORT"),
        (["train", "--buffer_size=" + "9" * 400], "buffer_size must be"),
        (["train", "--max_episode_steps=1e30"], "max_episode_steps must be"),
        (["train", "--env_options=" + '{"a":' * 5000 + "1" + "}" * 5000], "env_options"),
        (["evaluate", "tests", "--export=policy.pt"], ".onnx or .tflite"),
        (["evaluate", "tests"], "holds no run"),
        (["evaluate", "random", "--previous_action"], "needs --export"),
        (["evaluate", "random"], "so pass env"),
        (["evaluate", "random", "--env_options=[]"], "env_options must be"),
        (["report", "tests/cli"], "holds no run"),
    ],
)
def test_a_mistake_gets_one_line(command, message):
    result = call(*command)
    assert result.returncode
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("agent", _config.BUILT_IN)
def test_help_is_short_and_every_setting_is_a_flag(agent):
    text = call("train", f"--agent={agent}", "--help").stdout
    rules = settings_of(_config.BUILT_IN[agent])
    assert len(text.splitlines()) <= len(rules) + 34
    first = text.partition("Start here:")[2].partition("\n\n")[0]
    assert {"--agent", "--env", "--steps"} <= {word.partition("=")[0] for word in first.split()}
    assert len(first.splitlines()) < 10 and "This preset's own" not in text
    for name, rule in rules.items():
        assert f"--{name}=" in text and rule.help and rule.help in text
        shown = _setting_flags.as_flag(name, rule.default).partition("=")[2]
        assert _setting_flags.parse(rule, shown) == rule.default


@pytest.mark.parametrize("command", ["train", "evaluate", "sweep", "report"])
def test_each_command_tells_its_version(command):
    assert tfa_ext.__version__ in output_of(command, "--version")


def test_names_become_distinct_single_folders():
    names = [_common.folder_name(text) for text in ("..", "a/b", "a:b", "a_b", "x" * 300)]
    assert len(set(names)) == 5
    assert not any("/" in name or name.startswith(".") or len(name) > 120 for name in names)


def test_a_users_preset_gets_flags_a_sweep_a_report_and_a_score(tmp_path):
    agent, root = "tests.own_parts:Plain", tmp_path / "sweep [1]"
    assert "units of the one layer (between 2 and 64)" in output_of(
        "train", f"--agent={agent}", "--help"
    )
    output_of(
        *("sweep", f"--agents={agent}", "--envs=MountainCar-v0", "--seeds=0", "--vary=width=3,4"),
        *("--noexplores", "--clip=2", "--max_episode_steps=10", "--eval_interval=30"),
        *("--stop_at_return=-10", f"--root_dir={root}"),
    )
    assert "Plain width=4 | 1 | 30 |" in output_of("report", root)
    folder = sorted(root.rglob("config.json"))[0].parent
    output_of("train", f"--root_dir={folder}", "--steps=60", "--trust", "--learning_rate=0.5")
    config = json.loads((folder / "config.json").read_text())
    assert [config["settings"][name] for name in ("width", "explores", "clip")] == [3, False, 2]
    assert config["changes"] == [{"step": 30, "settings": {"learning_rate": [0.01, 0.5]}}]
    assert steps(folder) == [30, 60]
    result = call("evaluate", folder, "--episodes=2", "--eval_max_steps=7")
    assert result.stdout.startswith("Return -7 ") and "2 of them were cut at 7" in result.stdout
