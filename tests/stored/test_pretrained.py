"""The shipped policies open, and score about what their runs recorded."""

import ctypes.util
import glob
import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from tests.stored import probes
from tfa_ext.training import Run
from tfa_ext.training._evaluation.playback import Playback
from tfa_ext.training._storage import files, records

SHIPPED = Path(__file__).parents[2] / "pretrained"
EARLIER = Path(__file__).parent / "exports_of_0_2"


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        pytest.param("cartpole-p", "gym", marks=pytest.mark.quick),
        ("halfcheetah", "envpool"),
        ("fetch-reach", "gymnasium_robotics"),
    ],
)
def test_a_shipped_policy_scores(name, needs):
    pytest.importorskip(needs)
    env = files.read_config(SHIPPED / name).settings["env"]
    recorded = records.read_evaluations(SHIPPED / name)[-1].return_mean
    result = Playback(SHIPPED / name / "policy", env, {}).evaluate(3, seed=0)
    assert result.mean == pytest.approx(recorded, rel=0.2, abs=3)


@pytest.mark.parametrize(
    ("folder", "name", "needs"),
    [
        (EARLIER / "cartpole-p", "cartpole-p", "gym"),
        (EARLIER / "janggi", "janggi", "gym"),
        (SHIPPED / "cartpole-p", "cartpole-p of 0.3", "gym"),
        (SHIPPED / "janggi", "janggi", "gym"),
        (SHIPPED / "halfcheetah", "halfcheetah", "envpool"),
        (SHIPPED / "fetch-reach", "fetch-reach", "gymnasium_robotics"),
    ],
)
@pytest.mark.default_cell
def test_an_export_acts_as_it_did_and_so_does_its_run(folder, name, needs, tmp_path):
    expected = json.loads((Path(__file__).parent / "pretrained.json").read_text())[name]
    probes.assert_alike(probes.of_export(folder / "policy"), expected)
    pytest.importorskip(needs)
    with Run.load(shutil.copytree(folder, tmp_path / "run")) as run:
        spec = probes.observation_spec(tf.saved_model.load(str(folder / "policy")))
        probes.assert_alike(probes.of_policy(run.policy, spec), expected)


def test_the_shipped_janggi_policy_beats_the_greedy_opponent():
    playback = Playback(SHIPPED / "janggi/policy", "Janggi-v0", {"opponent": "greedy"})
    # A win is 1 and a loss -1, so this is three games in four.
    assert playback.evaluate(16, seed=0).mean >= 0.5


FILM = """
import pathlib, sys
from tfa_ext.training._evaluation.playback import Playback
for name, env in (("halfcheetah", "envpool/HalfCheetah-v4"), ("fetch-reach", "FetchReach-v4")):
    playback = Playback(pathlib.Path(sys.argv[1], name, "policy"), env, {"max_episode_steps": 1})
    playback.evaluate(1, 0)
    assert playback.save_gif(pathlib.Path("play.gif"), 0) == 2
"""


def test_mujoco_tasks_are_filmed_with_no_display(tmp_path, monkeypatch):
    """In a process of its own, since the order in which libraries load matters."""
    if not all(map(importlib.util.find_spec, ["envpool", "gymnasium_robotics"])):
        pytest.skip("needs the envpool and robotics extras")
    if not (ctypes.util.find_library("EGL_mesa") and glob.glob("/usr/lib/*/dri/swrast_dri.so")):
        pytest.skip("needs Mesa's software renderer")
    monkeypatch.delenv("DISPLAY", raising=False)
    command = [sys.executable, "-c", FILM, SHIPPED]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_they_stay_small():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.rglob("*") if path.is_file()) < 5e6
