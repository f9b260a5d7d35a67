"""An asset for each data source. A failure is reported in its check, and stops no other source."""

import logging
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import BaseModel, Field, create_model

from pipelines.data.repair import repair_home
from pipelines.errors import USER_ERRORS
from pipelines.experiments.bars import find_missing_symbols
from pipelines.orchestration.assets.common import (
    get_row_count_metadata,
    is_asset_selected,
    translate_user_errors,
    truncate_lines,
)
from pipelines.orchestration.resources import RequestResource
from warehouse.ingestion.batch import IngestResult
from warehouse.ingestion.ingest import ingest_batches
from warehouse.readers.options import ImportOptions
from warehouse.sources import SOURCES, NotConfiguredError, Source, refresh_source
from warehouse.storage.home import Home
from warehouse.storage.store import Snapshot

IMPLICIT_SOURCES_TAG = "tradetrial/sources_in_use"  # tags a run whose sources the user did not name

log = logging.getLogger(__name__)


def _build_config_class(name: str, model: type[BaseModel]) -> Any:
    """The same fields as Dagster config, all optional, so that only those given are passed on."""
    optional_fields: dict[str, Any] = {
        key: (field.annotation | None, Field(None, description=field.description))  # type: ignore[operator]
        for key, field in model.model_fields.items()
    }
    return create_model(name, __base__=dg.Config, **optional_fields)


def _define_source_asset(name: str, description: str) -> Callable:
    check = dg.AssetCheckSpec("loaded", asset=name, description="Every file or symbol loaded.")
    return dg.asset(name=name, description=description, group_name="sources", check_specs=[check])


def _materialize_source(
    home: Home, source: str, load_bars: Callable[[], IngestResult]
) -> dg.MaterializeResult:
    try:
        repair_home(home)
        result = load_bars()
    except USER_ERRORS as error:
        result = IngestResult(failures=[str(error)])
    if result.notes:
        log.info("%s", truncate_lines(result.notes))
    if result.bars or result.quarantined:
        log.info(
            "%s: %s rows read: %s bars (%s new or changed), %s quarantined.",
            source,
            *map("{:,}".format, (result.bars + result.quarantined, result.bars)),
            *map("{:,}".format, (result.changed_bars, result.quarantined)),
        )
    failures = {"failures": truncate_lines(result.failures)} if result.failures else {}
    return dg.MaterializeResult(
        metadata=get_row_count_metadata(home, "bars", source)
        | {"new_or_changed": result.changed_bars, "quarantined": result.quarantined}
        | {"newest_date": str(Snapshot(home).read("series", source)["last_date"].max() or "")}
        | {"notes": truncate_lines(result.notes)},
        check_results=[dg.AssetCheckResult(passed=not failures, metadata=failures)],
    )


def _fetch_source(
    context: dg.AssetExecutionContext,
    home: Home,
    source: str,
    settings: dict,
    request: RequestResource,
) -> IngestResult:
    if name := context.run.tags.get("dagster/partition"):  # only what that experiment lacks
        experiment = request.resolve(home, name).load_settings()
        symbols = (
            find_missing_symbols(Snapshot(home), experiment) if experiment.source == source else []
        )
        return (
            refresh_source(home, source, settings, symbols)
            if symbols or settings
            else IngestResult()
        )
    is_explicit = not (
        IMPLICIT_SOURCES_TAG in context.run.tags
        or all(is_asset_selected(context, s) for s in SOURCES)
    )
    try:
        return refresh_source(home, source, settings, is_requested=is_explicit)
    except NotConfiguredError as error:
        if is_explicit or settings:
            raise
        return IngestResult(notes=[f"Skipped: {error}"])


def _build_source_asset(source: Source) -> dg.AssetsDefinition:
    def fetch_bars(
        context: dg.AssetExecutionContext,
        config: Any,
        home: dg.ResourceParam[Home],
        request: RequestResource,
    ) -> dg.MaterializeResult:
        with translate_user_errors():
            settings = config.model_dump(exclude_none=True)
            return _materialize_source(
                home,
                source.name,
                lambda: _fetch_source(context, home, source.name, settings, request),
            )

    fetch_bars.__annotations__["config"] = _build_config_class(
        f"{source.name}_settings", source.settings
    )
    return _define_source_asset(source.name, source.description)(fetch_bars)


_options: dict[str, Any] = {
    option.name: (str | None, Field(None, description=option.metadata["help"]))
    for option in fields(ImportOptions)
}
FilesConfig: Any = create_model(
    "files_settings",
    __base__=dg.Config,
    paths=(list[str], Field([], description="Files, directories or zips to import.")),
    source=(str, Field("files", description="The source to store them under.")),
    replace=(bool, Field(False, description="Replace each stored series instead of merging.")),
    **_options,
)


@_define_source_asset("files", "Files, directories or zips that you name: CSV, Parquet and xlsx.")
def files(config: FilesConfig, home: dg.ResourceParam[Home]) -> dg.MaterializeResult:
    settings = config.model_dump()
    source, paths = (
        settings.pop("source"),
        [Path(path).expanduser() for path in settings.pop("paths")],
    )
    replace = settings.pop("replace")

    def load_bars() -> IngestResult:
        from warehouse.readers.files import read_files

        if not paths:
            return IngestResult()
        markets = dict(Snapshot(home).read("series", source).select("symbol", "market").rows())
        batches = read_files(
            paths, ImportOptions(**settings), stored_markets={} if replace else markets
        )
        return ingest_batches(home, source, batches, authoritative=False, replace=replace)

    with translate_user_errors():
        return _materialize_source(home, source, load_bars)


SOURCE_ASSETS = [*map(_build_source_asset, SOURCES.values()), files]
