"""Logs with one row for each step."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tfa_ext import datasets
from tfa_ext.datasets import _frames

pytestmark = pytest.mark.quick

LOG = """run,t,stock,température,order,profit,done
2,0,5,20.5,1,0.5,0
2,1,4,21.25,0,1.5,0
2,2,3,19,2,-2.25,1
10,0,1200,18.5,2,1,0
10,1,7,18,1,0.75,0
10,2,6,17.5,,,
"""
NAMES = {
    "episode": "run",
    "step": "t",
    "observation": ["stock", "température"],
    "action": "order",
    "reward": "profit",
    "terminated": "done",
}
WANTED = [
    ([[5, 20.5], [4, 21.25], [3, 19], [3, 19]], [1, 0, 2], [0.5, 1.5, -2.25], [1, 1, 0]),
    ([[1200, 18.5], [7, 18], [6, 17.5]], [2, 1], [1, 0.75], [1, 1]),
]
HEADER, *ROWS = LOG.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        if not isinstance(content, pd.DataFrame):
            path = tmp_path / name
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            content = path
        return datasets.from_table(content, **{**NAMES, **options})

    return read


def frame():
    return pd.read_csv(io.StringIO(LOG))


def steps(table):
    return [
        (each.observation.tolist(), *(v[:-1].tolist() for v in (each.action, *each[-2:])))
        for each in table
    ]


def with_times(*times):
    return frame().assign(t=times * 2).iloc[::-1].to_csv(index=False)


FORMS = {
    "plain": LOG,
    "unsorted": "\n".join([HEADER, *(ROWS[at] for at in (5, 2, 0, 3, 1, 4))]),
    "windows": LOG.replace("\n", "\r\n").encode("cp1252"),
    "utf-16 with tabs": LOG.replace(",", "\t").encode("utf-16"),
    "german": "sep=;\n" + LOG.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": LOG.replace("1200", '"1,200"').replace("0.75", "$0.75"),
    "padded": LOG.replace(",", " , ").upper(),
    "title and empty rows": "Stock, by day\n\n" + LOG.replace("\n", ",\n\n,,,,,,\n"),
    "joined files": "\n".join([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "blank flags": LOG.replace(",0\n", ",\n"),
    "worded flags": LOG.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
    "missing as words": LOG.replace(",,,", ",NA,n/a,-"),
    "floats and row numbers": frame().to_csv(),
    "dates": with_times("31/01/2024", "01/02/2024", "02/02/2024"),
    "dates with dots": with_times("31.01.2024", "01.02.2024", "02.02.2024"),
    "the hour that comes twice": with_times(
        "2024-10-27T02:30+02:00", "2024-10-27T02:00+01:00", "2024-10-27T02:30+01:00"
    ),
    "times": with_times("9:30", "10:00", "1:00 PM"),
    "frame": frame(),
    "frame of objects": frame().astype(object).astype({"run": "category", "done": "category"}),
    "indexed frame": frame().set_index(["run", "t"]).convert_dtypes(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_episodes(read, form, monkeypatch):
    monkeypatch.setattr(_frames, "_ROWS_AT_ONCE", 4)
    table = read(FORMS[form])
    assert steps(table) == steps(table) == WANTED
    assert table.observation_spec == ArraySpec([2], np.float32)
    assert table.action_spec == BoundedArraySpec([], np.int64, 0, 2)
    assert (len(table), table.num_rows, list(table.returns)) == (2, 7, [-0.25, 1.75])


def test_gzip_and_parquet_with_arrays_in_cells(read):
    assert steps(read(gzip.compress(LOG.encode()), "log.csv.gz")) == WANTED
    pytest.importorskip("pyarrow")
    log = frame().assign(seen=frame()[NAMES["observation"]].to_numpy().tolist())
    assert steps(read(log.to_parquet(), "log.parquet", observation="seen")) == WANTED


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (LOG, {"reward": "gain"}, "no column named 'gain'.*'profit'"),
        (LOG.replace("done", "stock"), {"terminated": None}, "several columns named 'stock'"),
        (LOG.replace("21.25", ""), {}, "line 3, column température: a blank is no observation"),
        (LOG.replace("21.25", "#DIV/0!"), {}, "line 3, column température: .* not a number"),
        (LOG.replace("21.25", "inf"), {}, "line 3, column température: .* infinite"),
        (LOG.replace("21.25", "21,25"), {}, "line 3 has more cells"),
        (LOG.replace("0,1.5", ",1.5"), {}, "line 3, column order: a blank is no action"),
        (LOG.replace("1.5,", ","), {}, "line 3, column profit: a blank is no reward"),
        (LOG.replace(",,,", ",,9,"), {}, "line 7, column profit: .* would be lost"),
        (LOG.replace("1.5,0", "1.5,1"), {}, "line 3, column done: .* has later rows"),
        (LOG.replace("1.5,0", "1.5,2"), {}, "line 3, column done: .* not a flag"),
        (LOG.replace("2,1,4", "2,0,4"), {}, "line 3, column t: '0' repeats a step"),
        (LOG.replace("2,2,3", "2,3,3"), {}, "line 4, column t: '3' follows a missing step"),
        (LOG.replace("\n2,1,4", "\n,1,4"), {}, "line 3, column run: a blank names no episode"),
        (with_times("01/02/2024", "02/03/2024", "03/01/2024"), {}, "two ways. Set date_format"),
        (LOG, {"action_bounds": (0, 1)}, "line 4, column order: .* outside action_bounds"),
        (LOG, {"action_bounds": (0, [1, 2])}, "action_bounds must be"),
        (LOG, {"categories": {"order": [0, 1]}}, "line 4, column order: .* none of the categories"),
        (HEADER, {}, "no rows"),
        ("", {}, "empty"),
        (b"PK\x03\x04", {}, "Save the sheet as CSV"),
    ],
)
def test_errors_name_the_place_and_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=f"log.csv: .*{message}"):
        read(content, **options)


@pytest.mark.parametrize(("number", "decimal"), [("1,012", "."), ("1.012", ",")])
def test_a_number_that_may_be_thousands_needs_the_decimal_mark(read, number, decimal):
    log = f"run;t;stock;order;profit;done\n1;0;{number};0;1;1\n"
    with pytest.raises(ValueError, match="line 2, column stock: .* Set decimal"):
        read(log, observation="stock")
    (episode,) = read(log, observation="stock", decimal=decimal)
    assert episode.observation[0] == 1012


def test_a_last_reward_is_never_lost_in_silence(read, capsys):
    log = frame()[:5]
    table = read(log)
    assert (steps(table)[1][2], table.returns[1]) == ([1], 1.75)
    assert "left out: the last step of 1 episodes, with rewards of 0.75" in capsys.readouterr().err
    log = log.replace(0.75, 75)
    with pytest.raises(ValueError, match="that reward would be lost. Pass last_reward='keep'"):
        read(log)
    assert steps(read(log, last_reward="keep"))[1][2:] == ([1, 75], [1, 0])
    assert steps(read(log, last_reward="drop"))[1][2:] == ([1], [1])


def test_categories_masks_and_several_columns(read, capsys):
    log = frame().assign(
        site=list("aabbbb"),
        t=[0, 1, 0, 0, 1, 2],
        done=[0, 1, 1, 0, 0, 0],
        mode=["None", "on", "on", "off", "on ", "None"],
        order=["buy", "wait", "buy", "wait", "buy", None],
        may_buy=[1, 0, 1, 1, 1, 0],
        may_wait=True,
    )
    options = {"observation": ["stock", "mode"], "mask": ["may_buy", "may_wait"]}
    options |= {"episode": ["site", "run"], "reward": ["profit", "done"]}
    table = read(log.to_csv(), **options)
    first, second, third = table
    assert table.categories == {"order": ["buy", "wait"], "mode": ["None", "off", "on"]}
    assert {key: rows[:2].tolist() for key, rows in first.observation.items()} == {
        "stock": [[5], [4]],
        "mode": [0, 2],
        "action_mask": [[1, 1], [0, 1]],
    }
    assert (first.action[:2].tolist(), first.reward[:2].tolist()) == ([0, 1], [0.5, 2.5])
    assert (len(second.reward), third.observation["mode"].tolist()) == (2, [1, 2, 0])
    printed = capsys.readouterr().err
    assert "mode: int64[] from 0 to 2" in printed and "action: int64[] from 0 to 1" in printed
    with pytest.raises(ValueError, match="line 2, column may_buy: .* forbids this line's action"):
        read(log.assign(may_buy=0), **options)
    with pytest.raises(ValueError, match="'On' differs from another category only in case"):
        read(log.replace("on ", "On"), **options)


@pytest.mark.parametrize(
    ("options", "spec"),
    [
        ({"action_bounds": [0, 6]}, BoundedArraySpec([], np.int64, 0, 6)),
        ({"action_bounds": [-1.0, 4.0]}, BoundedArraySpec([1], np.float32, [-1.0], [4.0])),
        ({"categories": {"order": [2, 1, 0, 5]}}, BoundedArraySpec([], np.int64, 0, 3)),
        ({"action": ["order", "done"]}, BoundedArraySpec([2], np.int64, [0, 0], [2, 1])),
        ({"action": "profit"}, BoundedArraySpec([1], np.float32, [-2.25], [1.5])),
    ],
)
def test_the_actions_spec_is_inferred_or_stated(read, options, spec):
    table = read(LOG, **options)
    assert table.action_spec == spec
    assert all(spec.check_array(action) for episode in table for action in episode.action)


def test_a_table_is_written_with_its_spaces(read, tmp_path):
    pytest.importorskip("minari")
    datasets.write(tmp_path / "log-v0", read(LOG, action_bounds=(0, 6)))
    written = datasets.read(tmp_path / "log-v0")
    assert (steps(written), written.action_space.n) == (WANTED, 7)
