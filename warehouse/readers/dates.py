"""Parses dates and times in the formats that people and programs write."""

from datetime import date, datetime, timedelta

import polars as pl

from warehouse.errors import WarehouseError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"({'|'.join(_MONTHS)})[a-z]*"
_OFFSETS = {"z": "+0000", "utc": "+0000", "gmt": "+0000", "est": "-0500", "edt": "-0400"}
_OFFSETS |= {"cet": "+0100", "cest": "+0200", "eet": "+0200", "eest": "+0300"}
_OFFSETS |= {"jst": "+0900", "kst": "+0900"}

# Applied in order, these normalise other formats to the one that _TIMESTAMP_PATTERN matches.
_REWRITES = (
    (r"""^[="'\s]+|["'\s]+$|\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b[.,]? ?| ?\(\w\)""", ""),
    (r"^(\d+)\.0+$", "${1}"),
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)[ t]?(\d\d)(\d\d)(\d\d)?(?:\d{3})?(z)?$", "$1-$2-$3 $4:$5:$6$7"),
    (r"^(\d{4})(\d\d)(\d\d)( |t|$)", "${1}-${2}-${3}${4}"),
    (rf"^{_MONTH}\W+(\d\d?)(?:st|nd|rd|th)?\W+(\d\d(?:\d\d)?)\b", "${2}-${1}-${3}"),
    (rf"^(\d{{1,4}})(?:st|nd|rd|th)?\W*{_MONTH}\W*(\d+)", "${1}-${2}-${3}"),
)
_TIMESTAMP_PATTERN = (
    r"^(?<a>\d{1,4}) ?[-/.年년 ] ?(?<b>\d\d?|[a-z]{3}) ?[-/.月월 ] ?(?<c>\d{1,4})[.日일]?"
    r"(?:[ t,]+(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)?(?:[.,]\d+)?)? ?(?<half>[ap]m)?"
    r" ?(?<zone>[a-z]{1,4})?(?<offset>[-+]\d\d(?::?\d\d)?)?)?$"
)
_DATE_ORDERS = {"dmy": "cba", "mdy": "cab", "ymd": "abc"}  # the groups of year, month and day
_MIN_UNIX_SECONDS, _MAX_UNIX_SECONDS = (
    10**8,
    4 * 10**9,
)  # a range that no other date notation overlaps
_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_EXCEL_EPOCH = datetime(1899, 12, 30)


def parse_dates(rows: pl.DataFrame, order: str | None, default_order: str | None) -> pl.DataFrame:
    """Replace the text columns `date` and `time` by `wall` (wall-clock time) and `offset`.

    Args:
        rows: Rows with `file`, `date` and optionally `time`.
        order: `dmy`, `mdy` or `ymd`. None infers the order of each file.
        default_order: The order to use if a file's dates fit it as well as any other.

    Raises:
        WarehouseError: A file's date order is ambiguous.
    """
    text = _join_date_and_time(rows) if "time" in rows.columns else rows["date"]
    distinct_texts = pl.Categories.random()
    encoded = text.cast(pl.Categorical(distinct_texts))
    codes, parsed = encoded.to_physical(), _parse_distinct_texts(distinct_texts.to_series())
    if order or all(parsed[other].equals(parsed["dmy"]) for other in _DATE_ORDERS):
        wall = parsed[order or "dmy"].gather(codes)
    else:
        candidates = parsed[list(_DATE_ORDERS)].select(pl.all().gather(codes))
        wall = _apply_file_orders(candidates.with_columns(rows["file"], text=text), default_order)
    offset = parsed["offset"].gather(codes)
    rows = rows.drop("date", "time", strict=False).with_columns(wall=wall, offset=offset)
    return _read_early_unix_times(rows, text) if wall.has_nulls() else rows


def _read_early_unix_times(rows: pl.DataFrame, text: pl.Series) -> pl.DataFrame:
    """Parse Unix times before March 1973, which are recognisable only from the whole file.

    Over 90% of its values must be whole minutes, and two or more must fit no other format.
    """
    number, largest = pl.col("number"), pl.col("number").abs().max().over("file")
    per_second = pl.coalesce(
        pl.when(largest < _MAX_UNIX_SECONDS * n).then(n) for n in _UNITS_PER_SECOND
    )
    is_unix = ((number % (60 * per_second) == 0).mean().over("file") > 0.9) & (
        number.filter(pl.col("wall").is_null()).drop_nulls().n_unique().over("file") > 1
    )
    unix = pl.when(is_unix).then(number // per_second * 10**6).cast(pl.Datetime("us"))
    rows = rows.with_columns(number=text.str.strip_chars().cast(pl.Int64, strict=False))
    return rows.with_columns(
        wall=pl.coalesce(unix, "wall"),
        offset=pl.when(unix.is_not_null()).then(timedelta()).otherwise("offset"),
    ).drop("number")


def _join_date_and_time(rows: pl.DataFrame) -> pl.Series:
    day, time = pl.col("date").str.strip_chars(), pl.col("time").str.strip_chars()
    digits = time.str.extract(r"^(\d{1,6})$")
    has_seconds = digits.str.len_bytes().max().over("file") > 4
    padded = pl.when(has_seconds).then(digits.str.zfill(6)).otherwise(digits.str.zfill(4) + "00")
    time_of_day = pl.coalesce(
        padded.str.replace(r"(..)(..)(..)", "$1:$2:$3"),
        time.str.replace(r"^1899-12-3\d ", ""),  # Excel's date for a time-only value
    )
    joined = pl.concat_str(day.str.replace(" 00:00:00$", ""), time_of_day, separator=" ")
    full_timestamp = pl.when(time.str.contains(r"^\d{12}|^(19|20)\d\d\W\d")).then(time)
    return rows.select(pl.coalesce(full_timestamp, joined, day)).to_series()


def _parse_distinct_texts(distinct_texts: pl.Series) -> pl.DataFrame:
    """Parse each text in each date order, with its UTC offset if it has one."""
    iso = distinct_texts.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))
    if not iso.has_nulls() and (distinct_texts.str.len_bytes() == len("2000-01-01")).all():
        return pl.DataFrame(dict.fromkeys(_DATE_ORDERS, iso)).with_columns(
            offset=pl.lit(None, pl.Duration("us"))
        )
    text = distinct_texts.str.normalize("NFKC").str.to_lowercase()
    for pattern, replacement in _REWRITES:
        text = text.str.replace_all(pattern, replacement)
    parts = text.str.strip_chars().str.extract_groups(_TIMESTAMP_PATTERN).struct.unnest()
    parts = parts.with_columns(serial=text.cast(pl.Float64, strict=False))
    serial = pl.col("serial")
    unix = (
        pl.coalesce(
            pl.when((serial / n).is_between(_MIN_UNIX_SECONDS, _MAX_UNIX_SECONDS)).then(
                serial / n * 1e6
            )
            for n in _UNITS_PER_SECOND
        )
        .round()
        .cast(pl.Int64)
    )
    days = pl.when(serial.is_between(10_000, 80_000)).then(serial)
    excel = _EXCEL_EPOCH + pl.duration(seconds=(days * 86_400).round().cast(pl.Int64))
    from_serial = pl.coalesce(unix.cast(pl.Datetime("us")), excel)

    offset = pl.coalesce("offset", pl.col("zone").replace_strict(_OFFSETS, default=None))
    offset = offset.str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64)
    minutes = offset.sign() * (offset.abs() // 100 * 60 + offset.abs() % 100)
    known_zone = pl.col("zone").is_null() | offset.is_not_null()
    return parts.select(
        *(
            pl.when(known_zone).then(pl.coalesce(_parse_in_order(o), from_serial)).alias(o)
            for o in _DATE_ORDERS
        ),
        offset=pl.duration(minutes=pl.when(unix.is_not_null()).then(0).otherwise(minutes)),
    )


def _parse_in_order(order: str) -> pl.Expr:
    """The timestamp in `order`. A leading year or a month name overrides `order`."""
    year, month, day = (
        pl.when(pl.col("a").str.len_bytes() == 4)
        .then(year_first)
        .when(pl.col("b").is_in(_MONTHS))
        .then(day_first)
        .otherwise(chosen)
        for year_first, day_first, chosen in zip("abc", "cba", _DATE_ORDERS[order], strict=True)
    )
    month = month.replace({name: str(n) for n, name in enumerate(_MONTHS, 1)})
    number = year.cast(pl.Int32)
    century = pl.when(number > date.today().year % 100).then(1900).otherwise(2000)
    number = pl.when(year.str.len_bytes() == 2).then(number + century).otherwise(number)
    hour = pl.col("hour").cast(pl.Int32).fill_null(0)
    hour = pl.coalesce(hour % 12 + 12 * (pl.col("half") == "pm").cast(pl.Int32), hour)
    minute, second = (pl.col(name).fill_null("0") for name in ("minute", "second"))
    text = pl.format("{}-{}-{} {}:{}:{}", number, month, day, hour, minute, second)
    time = text.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False)
    return pl.when(number >= 1700).then(time)


def _apply_file_orders(candidates: pl.DataFrame, default_order: str | None) -> pl.Series:
    times = pl.col(list(_DATE_ORDERS))
    is_ambiguous = pl.any_horizontal(times.ne_missing(pl.col("dmy")))
    files = candidates.group_by("file").agg(
        times.count(),
        (times.max() - times.min()).dt.total_days().name.suffix("_span"),
        either=pl.any_horizontal(times.is_not_null()).sum(),
        example=pl.col("text").filter(is_ambiguous).first(),
    )
    orders = {
        file["file"]: _infer_date_order(file, default_order) for file in files.iter_rows(named=True)
    }
    chosen = pl.col("file").replace_strict(orders)
    return candidates.select(
        pl.coalesce(pl.when(chosen == o).then(o) for o in _DATE_ORDERS)
    ).to_series()


def _infer_date_order(file: dict, default_order: str | None) -> str:
    """The order in which a file's dates parse, allowing for a few invalid ones."""
    if file["example"] is None:
        return "dmy"
    failure_counts = {order: file["either"] - file[order] for order in _DATE_ORDERS}
    best = [
        order for order in _DATE_ORDERS if failure_counts[order] == min(failure_counts.values())
    ]
    if "ymd" in best and best[1:]:
        # With two-digit years, swapping day and year scatters the rows over decades.
        if all(file["ymd_span"] * 2 < file[f"{order}_span"] for order in best[:-1]):
            best = ["ymd"]
        elif any(file[f"{order}_span"] * 2 < file["ymd_span"] for order in best[:-1]):
            best.remove("ymd")
    if default_order in best:
        return default_order
    if best[1:] or failure_counts[best[0]] * 10 > max(failure_counts["dmy"], failure_counts["mdy"]):
        raise WarehouseError(
            f"Dates such as {file['example']} could be day-first or month-first. "
            f"Give --date-order {' or '.join(best if best[1:] else ['dmy', 'mdy'])}."
        )
    return best[0]
