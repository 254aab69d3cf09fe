import pytest

from tfa_ext.reports._kept import clearly_better, kept_share
from tfa_ext.training._storage.records import EvalRow


def rows(returns, deviation=0.0):
    return [EvalRow(step, value, deviation, 0.0) for step, value in enumerate(returns)]


@pytest.mark.parametrize(
    ("returns", "share"),
    [
        ([20, 500, 400], 0.8),
        ([-500, -100, -400], 0.25),
        ([-100, -125], 0.8),
        ([-1, 1, 0.5], 0.5),
        ([1, -1], 0),
        ([0, -1], 0),
        ([0, 0], 1),
        ([-7], 1),
    ],
)
def test_the_share_has_a_meaning_for_any_sign(returns, share):
    assert kept_share(rows(returns)) == pytest.approx(share)


@pytest.mark.parametrize("returns", [[-30, -45], [30, 20]])
def test_an_early_crash_changes_nothing(returns):
    assert kept_share(rows([-700, *returns])) == kept_share(rows(returns)) == pytest.approx(2 / 3)


def test_a_cut_evaluation_is_no_best_for_whole_ones():
    cut, *whole = rows([-1000, -3000, -3000])
    assert kept_share([cut._replace(cut_at=1000), *whole]) == 1


def test_only_a_large_loss_that_is_no_luck_counts():
    assert clearly_better(rows([500, 500, 400], deviation=50), episodes=10).step == 1
    assert clearly_better(rows([500, 400], deviation=150), episodes=10) is None
    assert clearly_better(rows([500, 460]), episodes=10) is None
