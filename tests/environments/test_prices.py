import numpy as np
import pandas as pd
import pytest

from tfa_ext.environments.portfolio import _cells
from tfa_ext.environments.portfolio._prices import read_prices

DATES = ["2024-01-12", "2024-01-15", "2024-02-01"]
PRICES = [[98.25, 1210.5], [99.1, 1198.25], [97, 1225]]
WIDE = "Date,CAFÉ,B\n2024-01-12,98.25,1210.5\n2024-01-15,99.1,1198.25\n2024-02-01,97,1225\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "prices.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prices(path, **options)

    return read


def spelled(*dates):
    text = WIDE
    for old, new in zip(DATES, dates):
        text = text.replace(old, new)
    return text


def long(header="date,ticker,close", row="{d},{n},{p}"):
    rows = [
        row.format(d=date, n=name, p=price)
        for date, prices in zip(DATES, PRICES)
        for name, price in zip(["CAFÉ", "B"], prices)
    ]
    return "\n".join([header, *rows])


FORMS = {
    "plain": WIDE,
    "utf-8 with a mark": WIDE.encode("utf-8-sig"),
    "utf-16 with tabs": WIDE.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": WIDE.encode("utf-16-be"),
    "windows": WIDE.replace("\n", "\r\n").encode("cp1252"),
    "old mac": WIDE.replace("\n", "\r"),
    "pipes": WIDE.replace(",", " | "),
    "spaces": WIDE.replace(",", "   "),
    "german": "sep=;\nDatum;CAFÉ;B\n12.01.2024;98,25 €;1.210,5\n15.01.2024;99,1 €;1.198,25\n"
    "01.02.2024;97 €;1.225\n",
    "thousands": WIDE.replace("1210.5", '"$1,210.50"').replace("1225", '"1,225"'),
    "title and footer": f"\nPrices, 2024\nAs of 2024-03-01\n\n{WIDE}\n,,\nSource: us\n",
    "dated title": f"Exported,2024-03-01\n{WIDE}",
    "units": WIDE.replace("B\n", "B\n,EUR,EUR\n"),
    "empty rows": WIDE.replace("\n", ",\n\n,,\n"),
    "newest first": "\n".join(WIDE.split()[:1] + WIDE.split()[:0:-1]),
    "row numbers": "\n".join(f"{n or ''},{row}" for n, row in enumerate(WIDE.split())),
    "american": spelled("1/12/2024", "1/15/2024", "2/1/2024"),
    "short years": spelled("12/01/24", "15/01/24", "01/02/24"),
    "compact": spelled("20240112", "20240115", "20240201"),
    "names": spelled('"Jan 12, 2024"', "15-Jan-24", '"Thursday, 1 February 2024"'),
    "french": spelled("12 janv. 2024", "15 janv. 2024", "1 févr. 2024"),
    "zones": spelled(*(f"{date} 00:00:00-05:00" for date in DATES)),
    "long": long(),
    "long, names first": long("Symbol;Day;Kurs", "{n};{d};{p}"),
    "long quotes": long("date,open,close,adj_close,volume,symbol", "{d},1,2,{p},0,{n}"),
    "yfinance": "Price,Close,Close,Volume,Volume\nTicker,CAFÉ,B,CAFÉ,B\nDate,,,,\n"
    + "\n".join(f"{row},0,0" for row in WIDE.split()[1:]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(read, form):
    table = read(FORMS[form])
    assert list(table.columns) == ["CAFÉ", "B"]
    assert list(table.index) == list(pd.to_datetime(DATES))
    np.testing.assert_array_equal(table, PRICES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (spelled("01/02/2024", "01/03/2024", "01/04/2024"), "line 2, column 1: .*date_format"),
        (spelled("13/01/2024", "01/14/2024", "15/01/2024"), "line 3, column 1: .*order"),
        (spelled("2024-02-31"), "line 2, column 1: '2024-02-31'"),
        (WIDE.replace("2024-02-01", "2024-0x"), "line 4, column 1"),
        ("Title\n\n" + WIDE.replace("01-15", "01-12"), "line 5, column 1: .*repeats line 4"),
        (long() + "\n2024-01-15,B,5", "line 8, column 1: .*repeats line 5"),
        (WIDE.replace("99.1", "0"), "line 3, column 2: '0' is not a positive"),
        (WIDE.replace("1225", "(1225)"), "line 4, column 3: .* not a positive"),
        (WIDE.replace("99.1", "#DIV/0!"), "line 3, column 2: .* no number"),
        (WIDE.replace("1210.5", "1,210.5"), "line 1, column 4: .*quote"),
        (WIDE.replace("CAFÉ", "B"), "line 1, column 3: .*two columns"),
        ('"two\nlines"\n' + WIDE.replace("97", "-1"), "line 6, column 2"),
        ("d;A\n2024-01-01;987\n2024-01-02;1,012", "line 3, column 2: .*decimal"),
        (b"PK\x03\x04 a workbook", "CSV"),
        ("", "empty"),
        ("Date,A,B\n", "no column of dates"),
    ],
)
def test_errors_give_the_place(read, content, message):
    with pytest.raises(ValueError, match=f"prices.csv.*{message}"):
        read(content)


def test_options_settle_ambiguity(read):
    text = "d;A\n01/02/2024;987\n01/03/2024;1,012"
    table = read(text, date_format="%d/%m/%Y", decimal=".")
    assert (list(table.index.month), list(table["A"])) == ([2, 3], [987, 1012])


def test_times_of_day_are_kept(read):
    table = read("t,A\n2024-01-01 1:00 PM,2\n2024-01-01 09:30,1")
    assert (list(table.index.hour), list(table["A"])) == ([9, 13], [1, 2])


def test_gaps_carry_the_last_price_and_never_a_later_one(read):
    def with_gap(length):
        prices = ["", "2", *["n/a"] * length, "3"]
        return "d,A,B\n" + "\n".join(f"2024-01-{n + 1},1,{p}" for n, p in enumerate(prices))

    with pytest.warns(UserWarning, match="first 1 dates .* B"):
        assert list(read(with_gap(5))["B"]) == [2] * 6 + [3]
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="line 3, column 3: .*over 5"):
        read(with_gap(6))


def test_a_column_of_notes_is_left_out_with_a_warning(read):
    with pytest.warns(UserWarning, match="Column 4"):
        np.testing.assert_array_equal(read(WIDE.replace("\n", ",note\n")), PRICES)


def test_a_huge_file_is_refused_unread(read):
    with pytest.raises(ValueError, match="20 MiB"):
        read(bytes(_cells.MOST_BYTES + 1))
