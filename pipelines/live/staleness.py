"""Detects published results whose settings, data or code have changed since they were computed."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cache
from importlib.resources import files
from pathlib import Path

import polars as pl

from pipelines.errors import USER_ERRORS
from pipelines.experiments.config import Experiment
from pipelines.experiments.fingerprints import compute_fingerprint
from pipelines.experiments.published import PublishedResults
from warehouse.storage.store import Snapshot


def check_settings(results: PublishedResults) -> tuple[Experiment, str | None]:
    """Reload an experiment's settings, and compare them with the published ones.

    Returns:
        The current settings (the published ones if loading fails), and the reason why they make
        the results stale, or None.
    """
    published = results.experiment
    try:
        current = results.load_current_settings()
        before, after = published.dump_result_settings(), current.dump_result_settings()
    except USER_ERRORS as error:
        return published, f"Its settings cannot be loaded. {error}"
    changed = [key for key in Experiment.model_fields if before.get(key) != after.get(key)]
    return current, f"Its settings have changed: {', '.join(changed)}." if changed else None


def describe_input_change(results: PublishedResults, versions: Mapping[str, str]) -> str | None:
    """Why the current `versions`, from `hash_inputs`, make the results stale, or None."""
    published = results.metadata
    if published["simulation_version"] is None:
        return "They come from an earlier release, whose metrics and verdicts have been corrected."
    if published["data_version"] != versions["data_version"]:
        return "Its tested data has changed."
    if published["simulation_version"] != versions["simulation_version"]:
        return "Its market rules, asset classes or tradetrial's code have changed."
    return None


def find_changed_experiments(snapshot: Snapshot) -> dict[str, str]:
    """The experiments whose dependencies changed after their status, with the new fingerprints."""
    recorded = dict(snapshot.read("status").select("experiment", "seen").rows())
    names = sorted(snapshot.read("experiments")["experiment"])
    current = {name: hash_dependencies(PublishedResults(snapshot, name)) for name in names}
    return {name: value for name, value in current.items() if value != recorded.get(name)}


def find_experiments_to_retrain(snapshot: Snapshot) -> list[str]:
    """Tracked experiments that are stale, or that have new bars which would extend their test."""
    names = []
    for status in snapshot.read("status").filter(pl.col("problem").is_null()).to_dicts():
        results = PublishedResults(snapshot, status["experiment"])
        with suppress(*USER_ERRORS):
            settings = results.load_current_settings()
            newest_date = min(status["newest_date"], settings.test_end or date.max)
            if settings.track and (status["stale"] or newest_date > results.metadata["test_end"]):
                names.append(results.name)
    return names


def hash_dependencies(results: PublishedResults) -> str:
    """A cheap fingerprint that changes whenever the experiment's status or signals might."""
    snapshot, experiment = results.snapshot, results.experiment
    try:
        settings = results.load_current_settings().model_dump_json()
    except USER_ERRORS as error:
        settings = str(error)
    roots = [
        snapshot.home.experiments / config.file
        for config in (experiment.columns | experiment.positions).values()
    ]
    paths = sorted(path for root in roots for path in (root, *root.rglob("*")) if path.is_file())
    stats = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    data_files = [
        *snapshot.list_files("bars", results.metadata["source"]),
        *snapshot.list_files("experiments", results.name),
    ]
    return compute_fingerprint(settings, stats, [f.file for f in data_files], _hash_source_code())


@cache
def _hash_source_code() -> str:
    """Covers every file of tradetrial that can affect results, so an upgrade triggers a check."""
    roots = (
        Path(str(files(package))) for package in ("markets", "features", "models", "pipelines")
    )
    sources = sorted(f for root in roots for f in root.rglob("*") if f.suffix in (".py", ".toml"))
    return compute_fingerprint([source.read_text("utf-8") for source in sources])
