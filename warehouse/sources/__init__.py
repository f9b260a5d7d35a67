"""One module per data source, their registry, and `refresh_source`, which runs any of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from warehouse.errors import WarehouseError
from warehouse.ingestion.batch import IngestResult
from warehouse.sources import ecb, fx, kaggle, sample, tushare, yahoo
from warehouse.sources.source import (
    NotConfiguredError,
    RefreshContext,
    Source,
    SourceSettings,
    get_state_path,
)
from warehouse.storage.home import Home

__all__ = [
    "SOURCES",
    "NotConfiguredError",
    "Source",
    "get_state_path",
    "list_used_sources",
    "refresh_source",
    "validate_source_settings",
]

SOURCES: dict[str, Source] = {
    module.SOURCE.name: module.SOURCE for module in (sample, kaggle, tushare, fx, ecb, yahoo)
}


def list_used_sources(home: Home) -> list[str]:
    return [name for name in SOURCES if get_state_path(home, name).exists()]


def refresh_source(
    home: Home,
    name: str,
    settings: Mapping[str, Any] = {},
    symbols: Sequence[str] = (),
    *,
    is_requested: bool = False,
) -> IngestResult:
    """Fetch and store a source's new bars.

    Args:
        home: The home to write to.
        name: A key of `SOURCES`.
        settings: Settings of the source. They are saved for later refreshes.
        symbols: If given, fetch only these; otherwise all stored and configured symbols.
        is_requested: Whether the user named this source. `settings` or `symbols` imply it.

    Returns:
        The counts and messages. An error during fetching is listed in `failures`, and the bars
        fetched before it are stored.

    Raises:
        NotConfiguredError: The source lacks a setting, or is neither requested nor in use.
        WarehouseError: `name` or `settings` is invalid.
    """
    validated, source = validate_source_settings(name, settings), SOURCES[name]
    is_requested = (
        is_requested or bool(symbols) or bool(validated.model_dump(exclude_defaults=True))
    )
    home.create()
    with FileLock(home.store / f"{name}.lock"):
        context = RefreshContext(home, name, validated, symbols, is_requested)
        if not (is_requested or context.has_saved_state):
            raise NotConfiguredError(
                f"{name} has not been used yet. Run `tradetrial refresh {name}`."
            )
        try:
            source.fetch(context)
        except NotConfiguredError:
            raise
        except WarehouseError as error:
            context.result.failures.append(str(error))
            if not context.pending_batches:  # settings that loaded nothing are not saved
                return context.result
        context.commit()
    return context.result


def validate_source_settings(name: str, settings: Mapping[str, Any]) -> SourceSettings:
    if name not in SOURCES:
        raise WarehouseError(f"There is no source {name!r}. Choose from {', '.join(SOURCES)}.")
    source = SOURCES[name]
    known_settings = source.settings.model_fields
    if unknown := sorted(set(settings) - set(known_settings)):
        raise WarehouseError(
            f"{source.name} has no setting {unknown[0]!r}. It has {', '.join(known_settings)}."
        )
    try:
        return source.settings(**{k: v for k, v in settings.items() if v is not None})
    except ValidationError as error:
        first_error = error.errors()[0]
        reason = first_error["msg"].removeprefix("Value error, ")
        raise WarehouseError(f"{source.name} setting {first_error['loc'][0]}: {reason}") from None
