"""The tutorials run as written, with fewer steps, and quote the runs that are stored with them."""

import csv
import importlib
import json
import math
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tfa_ext import training

TUTORIALS = Path(__file__).parents[1] / "docs/tutorials"
SHORT = {"steps": 1200, "eval_interval": 600, "eval_episodes": 4}


def blocks(page, language):
    text = (TUTORIALS / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def shortened(word):
    name = word.removeprefix("--").partition("=")[0]
    return f"--{name}={SHORT[name]}" if name in SHORT else word


def run_here(command, *words):
    """A `tfa-` command, without the start of another process."""
    name = {"tfa-eval": "evaluate"}.get(command, command.removeprefix("tfa-"))
    module = importlib.reload(importlib.import_module(f"tfa_ext.cli.{name}"))
    argv = [command, *map(shortened, words), *["--episodes=4"] * ("--memory" in words)]
    module._FLAGS.set_gnu_getopt()
    if command == "tfa-train":
        module._FLAGS(argv, known_only=True)
        module._define_settings()
    assert not module._main(module._FLAGS(argv)[1:])


def test_the_first_task(tmp_path, monkeypatch, capsys):
    task, rule, serve = blocks("first_task.md", "python")
    (tmp_path / "shower.py").write_text(f"{task}\n\n{rule}")
    (tmp_path / "serve.py").write_text(
        f"{serve}\nimport sys\nassert not {{'tensorflow', 'tfa_ext'}} & sys.modules.keys()"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    *commands, last = "".join(blocks("first_task.md", "sh")).replace("\\\n", " ").splitlines()
    for command in commands:
        run_here(*shlex.split(command))

    output, errors = capsys.readouterr()
    rule_against_random, reading, _ = blocks("first_task.md", "text")
    assert rule_against_random in output
    assert reading in errors
    assert "The baseline, shower:Patient, scores" in output
    assert output.count("on the same episodes") == 3
    for name in ("report/curves_steps.png", "memory/memory.png", "memory/trace.png"):
        assert (tmp_path / "runs/shower" / name).stat().st_size > 10_000

    served = subprocess.check_output([sys.executable, *last.split()[1:]], text=True)
    played = training.evaluate("runs/shower/memory", "shower:Shower", episodes=1, seed=1000)
    assert served == f"Return {played.mean:.0f}\n"


def test_the_first_task_quotes_its_stored_runs():
    page = (TUTORIALS / "first_task.md").read_text(encoding="utf-8")
    folder = TUTORIALS / "measured/memory"
    *_, last = csv.DictReader((folder / "eval.csv").read_text().splitlines())
    baseline = json.loads((folder / "baseline.json").read_text())
    assert re.search(rf"Return {float(last['return_mean']):.5g} .* at step {last['step']}\n", page)
    assert f"{baseline['name']}, scores {baseline['return_mean']:.5g} " in page


def test_the_stock_pipeline(tmp_path, monkeypatch, capsys):
    pytest.importorskip("reverb")
    monkeypatch.chdir(tmp_path)
    first, *rest = blocks("stock_pipeline.md", "python")
    exec(first, names := {})
    for block in rest:
        # The recurrent agent's first sample needs some hundred steps.
        is_recurrent = "steps_per_update=32" in block
        names["STEPS"], names["WARMUP"] = (1088, 1024) if is_recurrent else (48, 40)
        exec(block, names)
    reports = re.findall(r"(\d+) updates, last loss (\S+)", capsys.readouterr().out)
    assert [int(updates) for updates, _ in reports] == [8, 8, 2, 2, 4]
    assert all(0 < float(loss) < math.inf for _, loss in reports)
    assert (tmp_path / "runs/pipeline/policy/saved_model.pb").exists()
