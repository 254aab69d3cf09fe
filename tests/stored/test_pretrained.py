"""The shipped policies open, and score about what their runs recorded."""

from pathlib import Path

import pytest

from tfa_ext import _run_files
from tfa_ext.training import _folder
from tfa_ext.training._playback import Playback

SHIPPED = Path(__file__).parents[2] / "pretrained"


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
    _, settings = _folder.stored_settings(SHIPPED / name)
    recorded = _run_files.read_evaluations(SHIPPED / name)[-1].return_mean
    result = Playback(SHIPPED / name / "policy", settings.env, {}).evaluate(3, seed=0)
    assert result.mean == pytest.approx(recorded, rel=0.2, abs=3)


def test_they_stay_small():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.rglob("*") if path.is_file()) < 5e6
