"""The docs' tables say what the stored runs say."""

from pathlib import Path

import pytest

from benchmarks import logs, popgym_scores, tables, time_to_score


@pytest.mark.parametrize(
    ("page", "source"),
    [
        ("results.md", tables),
        ("results.md", popgym_scores),
        ("logs.md", logs),
        ("benchmarks.md", time_to_score),
    ],
)
def test_a_page_shows_the_stored_runs(page, source):
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    for table in source.tables():
        assert table in text
