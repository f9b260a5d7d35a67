"""Kaggle's Huge Stock Market Dataset, downloaded by kagglehub or read from a local copy."""

import zipfile
from collections import defaultdict
from pathlib import Path

from pydantic import Field, field_validator

from warehouse.errors import WarehouseError
from warehouse.readers.options import ImportOptions
from warehouse.readers.symbols import normalise_symbol, parse_file_name
from warehouse.sources.local import LocalFiles, resolve_path
from warehouse.sources.source import RefreshContext, Source, SourceSettings

DATASET_HANDLE = "borismarjanovic/price-volume-data-for-all-us-stocks-etfs/versions/3"


class KaggleSettings(SourceSettings):
    path: str | None = Field(
        None, description="A local zip or directory to read instead of downloading."
    )
    whole_market: bool | None = Field(
        None, description="Read every file. Enabled by a refresh of kaggle with no symbols."
    )

    _resolve_path = field_validator("path")(resolve_path)


def _download_dataset() -> Path:
    import kagglehub
    from kagglehub.exceptions import DataCorruptionError

    try:
        return Path(kagglehub.dataset_download(DATASET_HANDLE))
    except (OSError, ValueError, zipfile.BadZipFile, DataCorruptionError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise WarehouseError(
            f"The Kaggle data set did not download ({cause}). Try again, or get it in a browser "
            "and run `tradetrial refresh kaggle --set path=archive.zip`."
        ) from error


def _fetch_bars(context: RefreshContext) -> None:
    path = context.settings.path
    if not (path or context.is_explicit or context.progress.get("interrupted")):
        return  # the published version never changes
    if (
        context.is_explicit
        and not (context.required_symbols or context.configured_symbols)
        and context.settings.whole_market is None
    ):
        context.settings = context.settings.model_copy(update={"whole_market": True})
    local_files = LocalFiles(context, Path(path) if path else _download_dataset(), "path")
    loads_all = context.settings.whole_market and not context.required_symbols
    symbols = context.required_symbols or (
        context.configured_symbols if loads_all else context.list_symbols()
    )
    files_by_symbol = defaultdict(list)
    for file in local_files.files:
        files_by_symbol[normalise_symbol(parse_file_name(file.stem), "us")[0]].append(file)
    files = (
        local_files.files
        if loads_all
        else [file for symbol in symbols for file in files_by_symbol[symbol]]
    )

    context.progress["interrupted"] = True
    for batch in local_files.read_changed(files, ImportOptions(market="us")):
        context.add_batch(batch)
    context.progress["interrupted"] = False
    context.commit()
    for symbol in sorted(set(symbols) - set(context.read_series()["symbol"])):
        context.reject_symbol(
            symbol, "the Kaggle data set has no bars for it. Write symbols as GOOG or BRK-B."
        )


SOURCE = Source(
    "kaggle",
    "Daily US stocks and ETFs to 2017 from Kaggle: adjusted prices, survivors only.",
    KaggleSettings,
    _fetch_bars,
    live=False,
)
