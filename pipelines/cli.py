"""The `tradetrial` command.

Each subcommand imports what it needs, so that the others start quickly and `configure_process`
runs before NumPy and Polars load.
"""

import atexit
import gc
import logging
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from pipelines.errors import USER_ERRORS
from pipelines.runtime.process import configure_process
from warehouse.readers.options import ImportOptions
from warehouse.storage.home import Home

MIN_FREE_BYTES = 1_000_000

_set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting. Repeatable."
)


class _ErrorReportingGroup(click.Group):
    """Sets up the process and the home, and prints user errors without a traceback."""

    def invoke(self, context: click.Context) -> None:
        configure_process()
        _configure_logging()
        home = context.obj = Home.from_environment()
        try:
            super().invoke(context)
        except BrokenPipeError, click.ClickException, click.Abort, click.exceptions.Exit:
            raise
        except USER_ERRORS as error:
            raise click.ClickException(str(error)) from None
        except Exception:  # each library raises a different exception for a full disk
            if not home.root.exists() or shutil.disk_usage(home.root).free > MIN_FREE_BYTES:
                raise
            raise click.ClickException(
                f"The disk that holds {home.root} is full. Free some space, and run it again."
            ) from None


def _configure_logging() -> None:
    """Send progress to stdout, and warnings to stderr."""
    progress, warnings = logging.StreamHandler(sys.stdout), logging.StreamHandler(sys.stderr)
    progress.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings.setLevel(logging.WARNING)
    for package in ("pipelines", "warehouse"):
        logging.getLogger(package).handlers = [progress, warnings]
        logging.getLogger(package).setLevel(logging.INFO)


@click.group(cls=_ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tradetrial")
def main() -> None:
    """Does a trading agent beat simple rules on data that it never saw, after costs?

    Everything is stored under TRADETRIAL_HOME, by default ~/.tradetrial.
    """


@contextmanager
def _pause_gc_for_imports() -> Iterator[None]:
    """Imports allocate a million long-lived objects, so exclude them from garbage collection."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)  # also skip the final collection at exit


def _raise_problems(problems: Sequence[str]) -> None:
    if problems:
        raise click.ClickException("\n".join(dict.fromkeys(problems)))


@main.command()
@_set_option
@click.pass_context
def demo(context: click.Context, overrides: tuple[str, ...]) -> None:
    """Train and evaluate two agents on the sample data, offline."""
    context.invoke(run, experiment="demo", overrides=overrides)


@main.command()
@click.argument("experiment")
@_set_option
@click.pass_obj
def run(home: Home, experiment: str, overrides: tuple[str, ...]) -> None:
    """Run an EXPERIMENT, given by name or as a .toml file, through to its report."""
    with _pause_gc_for_imports():
        from pipelines.experiments import loader
        from pipelines.orchestration import launch

    file = loader.locate_experiment(home, experiment)
    summary, problems = launch.run_experiment(home, file, overrides)
    _raise_problems(problems)
    click.echo(summary)


def _add_import_options(command: Callable) -> Callable:
    for option in reversed(fields(ImportOptions)):
        choices = option.metadata.get("choices")
        command = click.option(
            f"--{option.name.replace('_', '-')}",
            type=click.Choice(choices, case_sensitive=False) if choices else str,
            help=option.metadata["help"],
        )(command)
    return command


@main.command("import")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--source", default="files", show_default=True, help="The source to store under.")
@click.option("--replace", is_flag=True, help="Replace each stored series whole, and do not merge.")
@_add_import_options
@click.pass_obj
def import_files(home: Home, paths: tuple[Path, ...], **options: Any) -> None:
    """Load files, directories or zips into `bars` and `features`."""
    with _pause_gc_for_imports():
        from pipelines.orchestration import launch

    absolute_paths = [str(path.absolute()) for path in paths]
    _raise_problems(launch.import_files(home, paths=absolute_paths, **options))


@main.command()
@click.argument("sources", nargs=-1)
@_set_option
@click.pass_obj
def refresh(home: Home, sources: tuple[str, ...], overrides: tuple[str, ...]) -> None:
    """Fetch what is new from SOURCES, or from all in use, and update features and signals."""
    with _pause_gc_for_imports():
        from pipelines.orchestration import launch

    if any("=" not in override for override in overrides):
        raise click.UsageError("--set takes KEY=VALUE.")
    settings = dict(override.split("=", 1) for override in overrides)
    _raise_problems(launch.refresh_sources(home, sources, settings))


@main.command()
@click.argument("experiment", required=False)
@click.option("--csv", "as_csv", is_flag=True, help="Print nothing but CSV.")
@click.pass_obj
def signals(home: Home, experiment: str | None, as_csv: bool) -> None:
    """Target positions for the next bar, of every tracked experiment or of one."""
    from pipelines.data.sql import print_frame_as_csv
    from pipelines.live.queries import read_latest_signals
    from pipelines.live.staleness import find_changed_experiments
    from pipelines.live.status import get_status_messages
    from pipelines.report.summary import format_table
    from warehouse.storage.damage import find_damaged_files
    from warehouse.storage.store import Snapshot

    # The status messages below would duplicate the log.
    logging.getLogger("pipelines").handlers = [logging.NullHandler()]
    snapshot = Snapshot(home)
    if find_damaged_files(home, snapshot.manifest.parts) or find_changed_experiments(snapshot):
        with _pause_gc_for_imports():
            from pipelines.orchestration import launch

        _raise_problems(launch.track_experiments(home))
    rows = read_latest_signals(home, experiment)
    stale, problems = get_status_messages(home, experiment)
    if rows.height and as_csv:
        print_frame_as_csv(rows)
    elif rows.height:
        click.echo(format_table(rows, decimals=4))
    for line in stale:
        click.echo(line, err=True)
    no_signals = f"There are no signals{f' of {experiment!r}' * bool(experiment)} yet."
    _raise_problems(
        problems or [f"{no_signals} Run an experiment that has agents."] * rows.is_empty()
    )


@main.command()
@click.argument("kind", type=click.Choice(["source", "experiment"]))
@click.argument("name")
@click.option("--yes", is_flag=True, help="Skip the confirmation prompt.")
@click.pass_obj
def remove(home: Home, kind: str, name: str, yes: bool) -> None:
    """Delete a source's bars and features, or an experiment's results and signals."""
    from pipelines.orchestration import launch, removal

    removal.require_stored(home, kind, name)
    if yes or click.confirm(f"Delete all that is stored of the {kind} '{name}'?", abort=True):
        launch.remove_stored(home, kind, name)
        click.echo(f"Removed the {kind} '{name}'.")


@main.command()
@click.option("--accept-losses", is_flag=True, help="Let experiments run without the lost bars.")
@click.pass_obj
def repair(home: Home, accept_losses: bool) -> None:
    """Read every stored file, set aside those that are damaged, and rebuild derived tables."""
    with _pause_gc_for_imports():
        from pipelines.orchestration import launch

    _raise_problems(launch.repair_warehouse(home, accept_losses))


@main.command()
@click.argument("query")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every row.")
@click.pass_obj
def sql(home: Home, query: str, as_csv: bool) -> None:
    """Run one read-only SQL QUERY on the warehouse."""
    from pipelines.data.sql import print_query

    print_query(home, query, as_csv)


@main.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@click.option("--schedules", is_flag=True, help="Refresh after each close, and retrain weekly.")
@click.pass_obj
def ui(home: Home, port: int, schedules: bool) -> None:
    """Start the Dagster UI and scheduler on 127.0.0.1."""
    from pipelines.orchestration.ui import serve_ui

    serve_ui(home, port, schedules)
