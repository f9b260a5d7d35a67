import pytest

from tests.warehouse.bars import get_date, ingest_rows, make_rows, read_stored

pytestmark = pytest.mark.usefixtures("empty_catalogs")

FLAGS = {"1": True, "0": False, "?": None}


def ingest_flags(home, flags, start=0, symbol="AAA"):
    values = [FLAGS[flag] for flag in flags]
    ingest_rows(home, make_rows([10] * len(values), start, symbol, special_treatment=values))


def read_intervals(home):
    return sorted(read_stored(home, "special_treatment").drop("source").rows())


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([("0110011", 0)], [(1, 2), (5, 6)]),
        ([("011", 0), ("110", 5)], [(1, 6)]),  # over a weekend
        ([("110", 5), ("011", 0)], [(1, 6)]),
        ([("11111", 0), ("0", 2)], [(0, 1), (3, 4)]),
        ([("11011", 0), ("1", 2)], [(0, 4)]),
        ([("01110", 0), ("??0??", 0)], [(1, 1), (3, 3)]),
        ([("011", 0), ("?????", 0)], [(1, 2)]),
        ([("011", 0), ("000", 0)], []),
    ],
)
def test_flags_become_intervals_and_later_flags_win(home, batches, expected):
    ingest_flags(home, "11", symbol="BBB")
    for flags, start in batches:
        ingest_flags(home, flags, start)
    intervals = [("AAA", get_date(start), get_date(end)) for start, end in expected]
    assert read_intervals(home) == [*intervals, ("BBB", get_date(0), get_date(1))]


def test_intervals_of_adjacent_symbols_are_not_merged(home):
    ingest_rows(
        home, *(make_rows([1, 2], symbol=symbol, special_treatment=True) for symbol in "AB")
    )
    assert read_intervals(home) == [
        ("A", get_date(0), get_date(1)),
        ("B", get_date(0), get_date(1)),
    ]
