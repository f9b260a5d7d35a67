"""Fake data services on loopback servers, and helpers that read what was loaded from them."""

import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, time, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from zoneinfo import ZoneInfo

from markets import clock
from warehouse.storage.store import Snapshot

TOKEN = "0f1e2d3c4b5a69788796a5b4c3d2e1f0"
NEW_YORK = "America/New_York"


@contextmanager
def run_server(handle_request, port=0):
    """Serve `handle_request(path, body) -> (status, headers, content)`; None disconnects."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            response = handle_request(
                self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))
            )
            if response:
                status, headers, content = response
                self.send_response(*status if isinstance(status, tuple) else [status])
                for name, value in ({"Content-Length": len(content)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def make_json_response(**response):
    return 200, {"Content-Type": "application/json"}, json.dumps(response).encode()


def set_clock(monkeypatch, timestamp):
    monkeypatch.setattr(
        clock, "get_current_time", lambda: datetime.fromisoformat(timestamp).astimezone(UTC)
    )


def list_weekdays(first, count):
    days = (first + timedelta(days=n) for n in range(count * 2 + 2))
    return [day for day in days if day.weekday() < 5][:count]


def read_stored_bars(home, source, **constraints):
    bars = Snapshot(home).read("bars", source).sort("symbol", "timeframe", "ts")
    return bars.filter(**constraints) if constraints else bars


class FakeTushare:
    """The free tier, unless `allows_factors`. Silently truncates responses to `page_size` rows."""

    FIELDS = ("trade_date", "ts_code", "close", "open", "high", "low", "vol", "pre_close")

    def __init__(self):
        self.rows = {}
        self.factors = {}
        self.allows_factors = False
        self.calls = []
        self.page_size = 6000
        self.honours_offset = True
        self.sets_has_more = False
        self.override_response = lambda call_number: False  # any other value is the response

    def add(self, code, day, close, pre_close, vol=17909.01):
        day = f"{day:%Y%m%d}"
        self.rows[day, code] = [day, code, close, close, close + 1, close - 1, vol, pre_close]

    def add_factor(self, code, day, factor):
        self.factors[f"{day:%Y%m%d}", code] = [f"{day:%Y%m%d}", code, factor]

    def add_series(self, code, days):
        for n, day in enumerate(days):
            self.add(code, day, 20 + n, 19 + n)

    def __call__(self, _, body):
        request = json.loads(body)
        params = request["params"]
        self.calls.append(params | {"api": request["api_name"]})
        if (response := self.override_response(len(self.calls))) is not False:
            return response
        if request["token"] != TOKEN:
            return make_json_response(code=40101, msg=f"token {request['token']} 不对", data=None)
        is_daily = request["api_name"] == "daily"
        if not (is_daily or (request["api_name"] == "adj_factor" and self.allows_factors)):
            return make_json_response(code=40203, msg="抱歉，您没有访问该接口的权限", data=None)
        rows = [
            row
            for (day, code), row in sorted(
                (self.rows if is_daily else self.factors).items(), reverse=True
            )
            if params.get("ts_code", code) == code
            and params.get("trade_date", day) == day
            and params.get("start_date", day) <= day <= params.get("end_date", day)
        ][params.get("offset", 0) if self.honours_offset else 0 :]
        has_more = self.sets_has_more and len(rows) > self.page_size
        fields = self.FIELDS if is_daily else (*self.FIELDS[:2], "adj_factor")
        data = {"fields": fields, "items": rows[: self.page_size], "has_more": has_more}
        return make_json_response(code=0, msg="", data=data)


class FakeYahoo:
    """The chart API. `status` gives the HTTP status of each call by its number."""

    def __init__(self):
        self.charts = {}
        self.calls = []  # each call's ticker and start date
        self.status = lambda call_number: 200

    def add(self, ticker, days, closes, adjusted=None, dividends=(), zone=NEW_YORK, **meta):
        def to_seconds(day):
            return int(datetime.combine(day, time(10), ZoneInfo(zone)).timestamp())

        meta = {"instrumentType": "EQUITY", "exchangeTimezoneName": zone, "currency": "USD"} | meta
        rows = list(zip(map(to_seconds, days), closes, adjusted or closes, strict=False))
        events = {
            str(day): {"date": to_seconds(day), "amount": amount}
            for day, amount in dict(dividends).items()
            if day in days
        }
        self.charts[ticker] = meta | {"validRanges": ["1d", "5d"]}, rows, events

    def __call__(self, path, _):
        url = urlsplit(path)
        ticker = unquote(url.path.rpartition("/")[2])
        start = max(0, int(parse_qs(url.query).get("period1", [0])[0]))
        if "/chart/" not in url.path:
            return make_json_response(quoteResponse={"result": []})
        self.calls.append((ticker, datetime.fromtimestamp(start, UTC).date()))
        status = self.status(len(self.calls))
        if status != 200 or ticker not in self.charts:
            not_found = 404, "No data found, symbol may be delisted"
            status, reason = not_found if status == 200 else (status, "Internal Server Error")
            return status, *make_json_response(
                chart={"result": None, "error": {"description": reason}}
            )[1:]
        meta, rows, events = self.charts[ticker]
        timestamps, closes, adjusted = zip(*(row for row in rows if row[0] >= start), strict=True)
        quote = dict.fromkeys(["open", "high", "low", "close", "volume"], closes)
        quote["volume"] = [close and 1000 for close in closes]
        indicators = {"quote": [quote], "adjclose": [{"adjclose": adjusted}]}
        chart = {"meta": meta, "timestamp": timestamps, "indicators": indicators}
        chart["events"] = {"dividends": events} if events else {}
        return make_json_response(chart={"result": [chart], "error": None})
