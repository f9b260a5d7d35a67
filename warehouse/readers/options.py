"""Import options, which override inference. Importing this module loads no data library."""

import codecs
import re
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from typing import Any
from zoneinfo import available_timezones

from markets.definitions import MARKETS
from warehouse.errors import WarehouseError
from warehouse.schema.market import TIMEFRAME_PATTERN


def find_zone(name: str) -> str | None:
    """The canonical name of a zone, an offset such as UTC+2, or America/New_York+7, or None."""
    if offset := re.fullmatch(r"(?:UTC|GMT)? ?([-+]\d\d?)(:?00)?", name.upper()):
        name = f"Etc/GMT{-int(offset[1]):+}"  # these names have the opposite sign
    base, shift = split_zone(name)
    zone = next((zone for zone in available_timezones() if zone.lower() == base.lower()), None)
    return f"{zone}{shift // timedelta(hours=1):+}" if zone and shift else zone


def split_zone(name: str) -> tuple[str, timedelta]:
    """Split `name` into a tz database name and the offset in hours that follows it."""
    if match := re.fullmatch(r"(?i)((?!etc/).+/.+)([-+](?:1?\d|2[0-3]))", name):
        return match[1], timedelta(hours=int(match[2]))
    return name, timedelta()


def _make_option_field(help: str, *choices: str) -> Any:
    return field(default=None, metadata={"help": help} | ({"choices": choices} if choices else {}))


@dataclass(frozen=True)
class ImportOptions:
    market: str | None = _make_option_field(
        "The market whose trading rules apply. Default: inferred, else us.", *MARKETS
    )
    symbol: str | None = _make_option_field("The symbol of a file that holds one series.")
    timezone: str | None = _make_option_field(
        "Time zone of timestamps with no offset, such as Asia/Tokyo, UTC+2 or America/New_York+7."
    )
    timeframe: str | None = _make_option_field("Bar interval, such as 1d, 4h or 5m.")
    date_order: str | None = _make_option_field(
        "Field order of dates such as 01/02/2024.", "dmy", "mdy", "ymd"
    )
    decimal: str | None = _make_option_field(
        "The decimal mark in numbers such as 1,234.", "point", "comma"
    )
    encoding: str | None = _make_option_field("Text encoding, such as gbk or cp949.")
    columns: str | None = _make_option_field(
        "Every column in order, as date,open,-,close (- skips one); or close=NAME for just one."
    )
    volume_unit: str | None = _make_option_field(
        "Unit of the volume. A lot is 100 shares.", "shares", "lots"
    )
    stamped: str | None = _make_option_field(
        "Whether an intraday timestamp is the bar's start or end.", "start", "end"
    )

    def __post_init__(self) -> None:
        for option in fields(self):
            value, choices = getattr(self, option.name), option.metadata.get("choices")
            if value is not None and choices and value not in choices:
                flag = option.name.replace("_", "-")
                raise WarehouseError(
                    f"--{flag} must be one of {', '.join(choices)}, not {value!r}."
                )
        if self.timeframe and not re.fullmatch(TIMEFRAME_PATTERN, self.timeframe):
            raise WarehouseError(f"--timeframe must be like 1d, 4h or 5m, not {self.timeframe!r}.")
        if self.timezone and not self.zone:
            raise WarehouseError(
                f"{self.timezone!r} is not a time zone. Give one such as Asia/Tokyo, UTC, UTC+2 "
                "or America/New_York+7."
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise WarehouseError(
                f"{self.encoding!r} is not an encoding. Give one such as utf-8, gbk or cp949."
            ) from None

    @cached_property
    def zone(self) -> str | None:
        return find_zone(self.timezone) if self.timezone else None
