"""Each example, and each Python block of the docs, runs as written."""

import importlib
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import optuna
import pytest
from absl import flags
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.utils import common

import tfa_ext
from tests.commands import output_of
from tfa_ext.cli import _common
from tfa_ext.training import _config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT = {
    "dqn_one_import": "--steps=5",
    "episodic_recurrent_dqn": "--episodes=2",
    "hindsight_ddpg": "--steps=5 --env=tests.toy_envs:Reach",
    "lambda_dqn": "--steps=8",
    "prioritized_dqn": "--steps=5",
    "recurrent_dqn": "--steps=64 --env=MemoryChain-5",
    "recurrent_sac": "--steps=64 --env=tests.toy_envs:Aim",
}
TESTED_ELSEWHERE = ("demonstrations", "optuna_search", "play_janggi", "portfolio")
QUICK = ("dqn_one_import", "episodic_recurrent_dqn")


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.quick] * (path.stem in QUICK))
        for path in sorted(ROOT.glob("examples/*.py"))
        if path.stem not in TESTED_ELSEWHERE
    ],
)
def test_example(path, monkeypatch, capsys):
    words = [str(path), *SHORT[path.stem].split()]
    if path.stem in QUICK:
        # The example must choose Keras 2 by itself.
        monkeypatch.delenv("TF_USE_LEGACY_KERAS", raising=False)
        result = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        output, errors = result.stdout, result.stderr
    else:
        run_here(words)
        output, errors = capsys.readouterr()
    assert "AutoGraph" not in errors
    assert re.search(r"return -?[\d.]+( while exploring)?, loss -?\d", output)


def run_here(words):
    """As a script, but without the start of another process."""
    before = set(flags.FLAGS)
    try:
        script = runpy.run_path(words[0])
        script["main"](flags.FLAGS(words))
    finally:
        for name in set(flags.FLAGS) - before:
            delattr(flags.FLAGS, name)


def test_the_portfolio_example(tmp_path, capsys):
    prices = tmp_path / "prices.csv"
    rows = (f"2024-{1 + n // 28}-{1 + n % 28},{100 + n},{100 + n % 7}" for n in range(100))
    prices.write_text("\n".join(["date,up,wavy", *rows]))
    options = [f"--prices={prices}", f"--root_dir={tmp_path / 'run'}", "--steps=2500"]
    run_here([str(ROOT / "examples/portfolio.py"), *options])
    # Bought on day 79 and held until day 99, less the cost.
    wealth = 0.999 * (199 / 179 + 101 / 102) / 2
    assert f"buy and hold: wealth {wealth:.2f}" in capsys.readouterr().out
    assert (tmp_path / "run/wealth.png").stat().st_size > 10_000


def test_the_demonstrations_example(tmp_path, capsys):
    options = [f"--root_dir={tmp_path}", "--updates=300", "--steps=0"]
    run_here([str(ROOT / "examples/demonstrations.py"), *options])
    output = capsys.readouterr().out
    assert "20 demonstrations" in output
    assert int(re.search(r"return (-\d+) after 0 steps", output)[1]) > -200


def test_the_search_resumes_after_a_kill(tmp_path):
    command = [sys.executable, ROOT / "examples/optuna_search.py", f"--root_dir={tmp_path}"]
    command += ["--agent=dqn", "--env=CartPole-v1", "--steps=8", "--trials=2"]
    log = tmp_path / "study.log"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as search:
        while not (log.exists() and "gamma" in log.read_text()):
            assert search.poll() is None
            time.sleep(0.05)
        os.killpg(search.pid, signal.SIGKILL)
    result = subprocess.run(command, capture_output=True, text=True)
    assert "best return" in result.stdout, result.stderr
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(log)))
    trials = optuna.load_study(study_name=None, storage=storage).trials
    killed = [trial.params for trial in trials if trial.state.name == "FAIL"]
    ended = [trial.params for trial in trials if trial.state.name == "COMPLETE"]
    assert len(ended) == 2 and any(params in ended for params in killed)
    assert all(len(trial.intermediate_values) == 4 for trial in trials if trial.value)


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.default_cell] * (page == PAGES[0]))
        for page in PAGES
        if python_blocks(page)
    ],
)
def test_docs_page(page, tmp_path, monkeypatch):
    if page.name == "distributed.md":
        pytest.importorskip("reverb")
    if page.name == "serving.md":
        (tmp_path / "pretrained").symlink_to(ROOT / "pretrained")
        output_of("evaluate", "pretrained/cartpole-p", f"--export={tmp_path}/runs/cartpole.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    names = vars(module)
    exec(compile("\n".join(python_blocks(page)), page.name, "exec"), names)
    if page.name == "README.md":
        env, policy = names["env"], names["agent"].policy
        returns = AverageReturnMetric(batch_size=env.batch_size, buffer_size=48)
        common.function(DynamicEpisodeDriver(env, policy, [returns], num_episodes=48).run)(
            env.reset()
        )
        assert returns.result() >= 0.95


def commands():
    """The words of each `tfa-` command in the docs' shell blocks."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    lines = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S))
    return [shlex.split(line, comments=True) for line in re.findall(r"tfa-\w+ .*", lines)]


def module_of(command):
    return {"tfa-eval": "evaluate"}.get(command, command.removeprefix("tfa-"))


def resolve(name, words):
    """Takes a command as far as it goes before it starts work."""
    module = importlib.reload(importlib.import_module(f"tfa_ext.cli.{module_of(name)}"))
    argv = [name, *words]
    if hasattr(module, "_define_settings"):
        module._FLAGS(argv, known_only=True)
        module._define_settings()
    module._FLAGS(argv)
    if name == "tfa-train":
        module._check_flags(module.choose()[0].settings)
    elif name == "tfa-sweep":
        for job in module._jobs():
            _config.choose(job.agent, job.env, job.values)


def test_the_docs_commands_resolve_to_valid_settings(tmp_path, monkeypatch):
    blocks = python_blocks(ROOT / "docs/extending.md")
    (tmp_path / "mine.py").write_text("\n".join(b for b in blocks if "with Run" not in b))
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_common, "import_tensorflow", lambda *_, **__: None)
    assert len(commands()) > 10
    for name, *words in commands():
        resolve(name, words)
    for wrong in ("--gamma=2", "--max_kl=0.1"):
        with pytest.raises((ValueError, flags.Error), match=wrong[2:7]):
            resolve("tfa-train", ["--agent=dqn", wrong])


def test_the_readme_shows_a_trained_agent_with_no_training():
    words = next(words for words in commands() if words[0] == "tfa-eval")
    assert float(output_of("evaluate", *words[1:]).split()[1]) > 450


def test_the_readmes_picture_can_be_drawn_from_the_stored_runs(tmp_path):
    runpy.run_path(str(ROOT / "docs/scripts/overview.py"))["draw"](tmp_path / "overview.png")
    assert (tmp_path / "overview.png").stat().st_size > 10_000


def test_the_reference_lists_exactly_the_public_names():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    listed = {
        module: set(re.findall(r"`(\w+)", "".join(re.findall(r"^\|[^|]*", section, re.M))))
        for module, section in re.findall(r"^## `(\S+)`\n(.*?)(?=^## |\Z)", text, re.M | re.S)
    }
    packages = [
        "environments.janggi",
        "environments.portfolio",
        "training.presets",
        *dir(tfa_ext),
    ]
    assert listed == {
        name: set(importlib.import_module(f"tfa_ext.{name}").__all__) for name in packages
    }


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    for page in [*PAGES, ROOT / "BUILD_NOTES.md", ROOT / "CHANGELOG.md"]:
        for target, part in re.findall(
            r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            assert not part or part in anchors(path), (page.name, target, part)
