import numpy as np
import pytest

from markets.definitions import find_market
from warehouse.storage.calendars import load_calendar


@pytest.mark.parametrize(("market", "expected"), [("cn", 243), ("crypto", 365), ("fx", 261)])
def test_bars_per_year_follow_the_calendar_over_years_or_weeks(home, market, expected):
    calendar = load_calendar(home, market)
    for start in ("2015-01-01", "2019-09-25"):  # the second spans China's October holiday
        days = np.arange(start, "2019-10-20", dtype="datetime64[D]")
        sessions = days[np.is_busday(days, calendar.week_mask, calendar.holidays)]
        for bars_per_day in (1, 48):
            actual = calendar.compute_bars_a_year(sessions.repeat(bars_per_day))
            assert actual == pytest.approx(expected * bars_per_day, rel=0.01)


def test_yahoo_symbols_imply_their_markets():
    expected = {"0700.HK": "hk", "7203.T": "jp", "VOD.L": "uk", "BTC-USD": "crypto", "BRK-B": None}
    assert {symbol: find_market(symbol) for symbol in expected} == expected
