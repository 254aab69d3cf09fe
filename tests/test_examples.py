"""Each example, and each Python block of the docs, runs as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHORT = {
    "dqn_one_import": "--steps=5",
    "episodic_recurrent_dqn": "--episodes=2",
    "lambda_dqn": "--rounds=1",
    "prioritized_dqn": "--steps=5",
    "recurrent_dqn": "--updates=5",
    "recurrent_sac": "--updates=5",
}
TESTED_ELSEWHERE = ("play_janggi", "portfolio")
QUICK = ("dqn_one_import", "episodic_recurrent_dqn")


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.quick] * (path.stem in QUICK))
        for path in sorted(ROOT.glob("examples/*.py"))
        if path.stem not in TESTED_ELSEWHERE
    ],
)
def test_example(path, monkeypatch):
    # The example must choose Keras 2 by itself.
    monkeypatch.delenv("TF_USE_LEGACY_KERAS", raising=False)
    result = subprocess.run(
        [sys.executable, path, SHORT[path.stem]], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "AutoGraph" not in result.stderr
    assert re.search(r"return -?\d+ while exploring, loss -?\d", result.stdout)


def test_the_portfolio_example(tmp_path):
    prices = tmp_path / "prices.csv"
    rows = (f"2024-{1 + n // 28}-{1 + n % 28},{100 + n},{100 + n % 7}" for n in range(100))
    prices.write_text("\n".join(["date,up,wavy", *rows]))
    flags = [f"--prices={prices}", f"--root_dir={tmp_path / 'run'}", "--steps=2500"]
    result = subprocess.run(
        [sys.executable, ROOT / "examples/portfolio.py", *flags], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    # Bought on day 79 and held until day 99, less the cost.
    wealth = 0.999 * (199 / 179 + 101 / 102) / 2
    assert f"buy and hold: wealth {wealth:.2f}" in result.stdout
    assert (tmp_path / "run/wealth.png").stat().st_size > 10_000


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if python_blocks(page)],
    ids=lambda page: page.name,
)
def test_docs_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(python_blocks(page)), page.name, "exec"), {})
