"""Files shaped like Kaggle's US set."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

MEAN_ROWS = 2_060  # 17.5M rows in 8,500 files
DAYS = pl.date_range(date(1962, 1, 2), date(2017, 11, 10), eager=True)
WEEKDAYS = DAYS.filter(DAYS.dt.weekday() <= 5)


def generate_files(directory: Path, file_count: int) -> None:
    """Random walks of uneven length, with a few empty files and invalid rows."""
    random = np.random.default_rng(0)
    weights = random.gamma(2, size=file_count)
    lengths = (weights / weights.mean() * MEAN_ROWS).astype(int).clip(2, len(WEEKDAYS))
    for index, row_count in enumerate(lengths):
        path = directory / ("Stocks" if index % 6 else "ETFs") / f"s{index:05}x.us.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        if index % 266 == 265:
            path.touch()
            continue
        close = 30 * np.exp(random.normal(0, 0.015, row_count).cumsum())
        open_price = close * np.exp(random.normal(0, 0.005, row_count))
        high, low = np.maximum(open_price, close) * 1.005, np.minimum(open_price, close) * 0.995
        low[random.random(row_count) < 1e-5] = 0
        prices = {"Open": open_price, "High": high, "Low": low, "Close": close}
        bars = pl.DataFrame({"Date": WEEKDAYS.tail(row_count), **prices}).with_columns(
            pl.col(list(prices)).round_sig_figs(5),
            Volume=pl.Series(random.integers(100, 5_000_000, row_count)),
            OpenInt=0,
        )
        bars.write_csv(path, line_terminator="\r\n")
