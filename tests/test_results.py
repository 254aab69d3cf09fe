"""The docs' tables say what the stored runs say."""

from pathlib import Path

import pytest

from benchmarks import logs, tables


@pytest.mark.parametrize(("page", "source"), [("results.md", tables), ("logs.md", logs)])
def test_a_page_shows_the_stored_runs(page, source):
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    for table in source.tables():
        assert table in text
