"""A local mock of Tushare's API for the whole market, with no latency."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import polars as pl

from warehouse.sources.tushare_api import FIELDS


def generate_responses(code_count: int, days: list[date]) -> dict[str, bytes]:
    """Each day's bars, with some halts, splits and late listings."""
    random = np.random.default_rng(0)
    names = pl.Series([f"{600_000 + index}.SH" for index in range(code_count)])
    listing_index = np.where(
        np.arange(code_count) % 10, 0, random.integers(0, len(days), code_count)
    )
    close, responses = np.full(code_count, 30.0), {}
    for index, day in enumerate(days):
        is_trading = (index >= listing_index) & (random.random(code_count) > 0.005)
        previous = np.where(
            is_trading & (random.random(code_count) < 0.001), close / 1.1, close
        ).round(2)
        close = np.where(
            is_trading, previous * np.exp(random.normal(0, 0.015, code_count)), close
        ).round(2)
        prices = [
            previous,
            np.maximum(previous, close),
            np.minimum(previous, close),
            close,
            previous,
        ]
        cells = [names, f"{day:%Y%m%d}", *prices, random.integers(1, 10**6, code_count)]
        rows = pl.DataFrame(dict(zip(FIELDS, cells, strict=True))).filter(is_trading).rows()
        responses[f"{day:%Y%m%d}"] = _encode_response(rows)
    return responses


def _encode_response(rows: list) -> bytes:
    return json.dumps({"code": 0, "data": {"fields": FIELDS, "items": rows}}).encode()


@contextmanager
def run_server(by_day: dict[str, bytes]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            parameters = request["params"]
            content = None if "offset" in parameters else by_day.get(parameters.get("trade_date"))
            if request["api_name"] != "daily":  # the free tier
                content = json.dumps({"code": 40203, "msg": "no permission", "data": None}).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content or _encode_response([]))

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
