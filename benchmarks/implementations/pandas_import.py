"""A plain script: pandas reads and checks each file, TA-Lib adds RSI, DuckDB stores it all.

pandas_import.py DIRECTORY DATABASE PROCESS_COUNT
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb
import pandas as pd
import talib

HORIZONS = {"ret_1d": 1, "ret_1m": 21, "ret_2m": 42, "ret_3m": 63, "ret_1y": 252}


def read_valid_bars(file: Path) -> pd.DataFrame:
    bars = pd.read_csv(file, parse_dates=["Date"]).drop(columns="OpenInt").rename(columns=str.lower)
    is_in_range = bars.open.between(bars.low, bars.high) & bars.close.between(bars.low, bars.high)
    bars = bars[is_in_range & (bars.low > 0) & (bars.volume >= 0)]
    return bars.assign(symbol=file.name.removesuffix(".us.txt").upper())


def compute_features(bars: pd.DataFrame) -> pd.DataFrame:
    price = bars.close
    ewmsd = price.diff().ewm(span=60, min_periods=60).std()
    spread = price.rolling(63).std()
    macds = [
        (price.ewm(alpha=1 / short).mean() - price.ewm(alpha=1 / long).mean()) / spread
        for short, long in ((8, 24), (16, 48), (32, 96))
    ]
    year = price.rolling(252)
    return pd.DataFrame(
        {
            "symbol": bars.symbol,
            "date": bars.date,
            "ewmsd": ewmsd,
            **{name: price.diff(h) / (ewmsd * h**0.5) for name, h in HORIZONS.items()},
            "macd": sum(macd / macd.rolling(252).std() for macd in macds) / len(macds),
            "rsi_14": talib.RSI(price, 14),
            "rsi_30": talib.RSI(price, 30),
            "open_change": bars.open / price.shift() - 1,
            "close_change": price / bars.open - 1,
            "close_z": (price - year.mean()) / year.std(),
        }
    )


def build_tables(file: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    bars = read_valid_bars(file)
    return bars, compute_features(bars)


def main(directory: str, database: str, process_count: str) -> None:
    files = [file for file in Path(directory).rglob("*.txt") if file.stat().st_size]
    if process_count == "1":
        results = list(map(build_tables, files))
    else:
        with ProcessPoolExecutor(int(process_count), get_context("fork")) as pool:
            results = list(pool.map(build_tables, files, chunksize=50))
    bars, features = zip(*results, strict=True)
    tables = {"bars": bars, "features": features}
    with duckdb.connect(database) as connection:
        for name, frames in tables.items():
            connection.from_df(pd.concat(frames, ignore_index=True)).create(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
