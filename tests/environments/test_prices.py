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
        (WIDE.replace("99.1", "#DIV/0!"), "line 3, column 2: .* not a number"),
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


def quotes(seed=0, days=40):
    """One asset's open, high, low, close and volume, as markets make them."""
    rng = np.random.default_rng(seed)
    opens, closes = (
        (100 * np.exp(rng.normal(0, [0.004, 0.01], (days, 2)).cumsum())).reshape(-1, 2).T
    )
    high = np.maximum(opens, closes) * rng.uniform(1, 1.005, days)
    low = np.minimum(opens, closes) / rng.uniform(1, 1.005, days)
    columns = {"o": opens, "h": high, "l": low, "c": closes, "v": rng.integers(1e5, 1e6, days)}
    return pd.DataFrame(columns, pd.bdate_range("2024-01-01", periods=days)).round(2)


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize(
    ("order", "headings"),
    [
        ("ohlcv", "AAPL.Open,AAPL.High,AAPL.Low,AAPL.Close,AAPL.Volume"),
        ("ohlc", "PX_OPEN,PX_HIGH,PX_LOW,PX_LAST"),
        ("ohlcv", "1. open,2. high,3. low,4. close,5. volume"),
        ("ohlc", "Open Price,High Price,Low Price,Close Price"),
        ("cv", "Kurs,Volumen"),
        ("ohlcv", "Eröffnung,Hoch,Tief,Schluss,Umsatz"),
        ("ohlcv", "Otwarcie,Najwyższy,Najniższy,Zamknięcie,Wolumen"),
        ("cohl", "Цена,Откр.,Макс.,Мин."),
        ("ochl", "O,C,H,L"),
        ("vclho", ",,,,"),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_one_assets_quotes_give_its_close(read, order, headings, direction):
    text = quotes()[list(order)][::direction].to_csv(header=headings.split(","))
    np.testing.assert_array_equal(read(text), quotes()[["c"]])


def test_each_of_several_assets_quotes_gives_its_close(read):
    words = ["Open", "High", "Low", "Close", "Volume"]
    both = pd.concat([quotes(0), quotes(1)], axis=1)
    table = read(both.to_csv(header=[f"{word}_{name}" for name in "AB" for word in words]))
    assert list(table) == ["A", "B"]
    np.testing.assert_array_equal(table, both["c"])


def test_quotes_that_do_not_show_their_close_ask_for_columns(read):
    frame = quotes()[["c"] * 4] * [1.0, 1.02, 0.97, 0.99]
    text = frame.to_csv(header=["Eins", "Zwei", "Drei", "Vier"])
    with pytest.raises(
        ValueError, match=r"columns \[2, 3, 4, 5\] may be four assets.* Set columns"
    ):
        read(text)
    assert list(read(text, columns=["Vier"])) == ["Vier"]
    assert list(read(text, columns=[2, 3, "Drei", 5])) == ["Eins", "Zwei", "Drei", "Vier"]
    with pytest.raises(ValueError, match="columns names .*Fünf.*Vier"):
        read(text, columns=["Fünf"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "headings", ["LOW,OPEN,^GSPC,KO", "Stock,Bond,Gold Price,High Yield", "Close,Close.1,A,B"]
)
def test_assets_whose_names_recall_quotes_stay_assets(read, headings):
    frame = pd.concat([quotes(seed)["c"] * (1 + seed) for seed in range(4)], axis=1)
    assert list(read(frame.to_csv(header=headings.split(",")))) == headings.split(",")


def test_a_further_column_beside_quotes_is_not_dropped_in_silence(read):
    with pytest.warns(UserWarning, match="Column 6, 'SPY', is left out"):
        read(quotes().to_csv(header=["Open", "High", "Low", "Close", "SPY"]))


@pytest.mark.filterwarnings("ignore:Column")
def test_several_assets_quotes_show_in_their_numbers(read):
    both = pd.concat([quotes(0), quotes(1)], axis=1)
    text = both.to_csv(header=[name + word for name in "AB" for word in "시고저끝량"])
    np.testing.assert_array_equal(read(text), both["c"])


def test_a_second_kind_of_close_is_not_dropped_in_silence(read):
    with pytest.warns(UserWarning, match="Column 3, 'Last', is left out"):
        read(WIDE.replace("CAFÉ,B", "Close,Last"))


def test_two_closes_are_an_error_that_columns_settles(read):
    text = WIDE.replace("CAFÉ,B", "Close,Close")
    with pytest.raises(ValueError, match="line 1, column 3: 'Close' names two columns"):
        read(text)
    assert list(read(text, columns=[3])["Close"]) == [1210.5, 1198.25, 1225]


@pytest.mark.parametrize("dash", ["-", ""])
def test_assets_side_by_side_keep_their_own_dates(read, dash):
    text = (
        "Date,A,Date,B\n2024-01-01,10,2024-01-01,20\n2024-01-02,11,2024-01-03,22\n2024-01-03,12,,"
    )
    assert read(text.replace("-", dash)).to_numpy().tolist() == [[10, 20], [11, 20], [12, 22]]
    with pytest.raises(ValueError, match="unclear dates"):
        read("A,Date,B,Date\n1,2024-01-01,2,2024-01-02\n2,2024-01-02,3,2024-01-03")


def test_a_column_of_times_joins_the_dates(read):
    table = read("Date,Time,Close\n2024-01-01,13:00,2\n2024-01-01,09:30,1")
    assert (list(table.index.hour), list(table["Close"])) == ([9, 13], [1, 2])


def test_a_cut_line_is_named(read):
    with pytest.warns(UserWarning, match="line 5 is short.* left out"):
        np.testing.assert_array_equal(read(WIDE + "2024-02-02,9"), PRICES)
    with pytest.warns(UserWarning, match="line 3 is short.* gaps"):
        assert list(read(WIDE.replace(",1198.25", ""))["B"]) == [1210.5, 1210.5, 1225]
    with pytest.warns(UserWarning, match="line 4, column 3 is far from the one before"):
        read(WIDE[:-3])
    with pytest.raises(ValueError, match="line 3: a quotation mark"):
        read(WIDE.replace("2024-01-15", '"2024-01-15'))


@pytest.mark.parametrize(
    ("first", "last", "form"),
    [
        (1955, 1984, "%d-%b-%y"),
        (1930, 2024, "%m/%d/%y"),
        (1950, 1965, "%d-%b-%y"),
        (1990, 2020, "%d.%m.%y"),
    ],
)
def test_two_digit_years_keep_their_order(read, first, last, form):
    dates = pd.to_datetime([f"{year}-01-15" for year in range(first, last + 1)])
    prices = pd.DataFrame({"A": 100 + np.arange(len(dates))}, dates)
    for frame, date_format in ((prices, None), (prices[::-1], form)):
        table = read(frame.to_csv(date_format=form), date_format=date_format)
        assert (list(table.index), list(table["A"])) == (list(dates), list(prices["A"]))


def test_years_that_fit_no_one_century_are_refused(read):
    with pytest.raises(ValueError, match="century"):
        read("d,A\n" + "".join(f"15-Jan-{year % 100:02},1\n" for year in range(1920, 2020)))


def test_a_long_files_assets_keep_their_order_when_the_first_price_is_missing(read):
    with pytest.warns(UserWarning, match="first 1 dates"):
        assert list(read(long().replace("98.25", ""))) == ["CAFÉ", "B"]


def test_a_dataframe_is_read_in_each_layout():
    wide = pd.DataFrame(
        [[1.234, 5.678], [1.5, np.nan], [1.25, 6.0]], pd.to_datetime(DATES), ["A", "B"]
    )
    for frame in (
        wide,
        wide.tz_localize("Asia/Seoul"),
        wide.reset_index(),
        wide.stack().rename_axis(["date", "ticker"]).to_frame("close"),
        pd.concat({"Close": wide, "Volume": wide * 0}, axis=1),
    ):
        table = read_prices(frame)
        assert (list(table), list(table.index)) == (["A", "B"], list(wide.index))
        np.testing.assert_array_equal(table, wide.ffill())
