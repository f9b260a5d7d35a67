"""Finds, reads and validates experiment files."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from features.errors import FeatureError
from models.config import BaseConfig
from models.errors import ExperimentError
from models.rl.config import AGENTS, get_settings_model
from models.simulation.account import AccountConfig, Fees
from models.simulation.rewards import RewardSettings
from pipelines.experiments.config import Experiment, Search
from warehouse.storage.home import Home

BUILT_IN = Path(__file__).parents[1] / "studies"
MAX_FILE_BYTES = 1_000_000

_NAME = re.compile(r"(?!index$)(?!.*\.\.)\w[\w .+=-]{0,79}", re.IGNORECASE)
_PLUGIN_TABLES = ("features", "rewards", "rules", "columns", "positions")
_TABLES: dict[str, type[BaseConfig]] = {
    "": Experiment,
    "learner.": get_settings_model(),
    "learner.reward_settings.": RewardSettings,
    "account.": AccountConfig,
    "fees.": Fees,
    "search.": Search,
}


def list_experiments(home: Home) -> dict[str, Path]:
    """Experiments by name. One in the home overrides a built-in one."""
    files = [*sorted(BUILT_IN.glob("*.toml")), *sorted(home.experiments.glob("*.toml"))]
    return {file.stem: file for file in files if _NAME.fullmatch(file.stem)}


def locate_experiment(home: Home, name_or_path: str, child: Path | None = None) -> Path:
    """An experiment's file. The directory of `child`, which extends it, is searched first."""
    if name_or_path.lower().endswith(".toml"):
        file = (child.parent if child else Path()) / Path(name_or_path).expanduser()
        if not file.is_file():
            raise ExperimentError(f"There is no file {file}.")
        return file.resolve()
    files = list_experiments(home)
    if child:
        files |= {file.stem: file for file in child.parent.glob("*.toml")}
        if name_or_path == child.stem:  # a user's own version of a built-in experiment
            files[name_or_path] = BUILT_IN / child.name
    if name_or_path not in files or not files[name_or_path].is_file():
        raise ExperimentError(
            f"There is no experiment '{name_or_path}' among {', '.join(list(files)[:20])}. "
            f"Give the path of a .toml file, or put the file in {home.experiments}."
        )
    return files[name_or_path].resolve()


def load_experiment(home: Home, file: Path, overrides: Sequence[str] = ()) -> Experiment:
    """Read a file, with what it extends and any `KEY=VALUE` overrides, and check all of it."""
    if not _NAME.fullmatch(file.stem):
        raise ExperimentError(
            f"'{file.stem}' cannot name an experiment. Rename the file, using up to 80 letters, "
            "digits, spaces, hyphens and single dots, and not 'index'."
        )
    settings = read_settings(home, file)
    for override in overrides:
        settings = merge_settings(
            settings, resolve_plugins(home, _parse_override(override), file.parent)
        )
    experiment = validate_experiment(settings, file.name)
    if unused := experiment.list_unused_settings():
        raise ExperimentError(
            f"{file.name}: no agent that these settings apply to uses them: {', '.join(unused)}. "
            "Remove them, or set them to 'default'. docs/agents.md lists each algorithm's settings."
        )
    return experiment


def validate_experiment(settings: Mapping[str, Any], origin: str) -> Experiment:
    """`origin` names the settings in error messages."""
    table = ""
    try:
        experiment = Experiment.model_validate(settings)
        experiment.indicators  # noqa: B018 (it loads the user's code, which may fail)
        for name in experiment.agents:
            table = f"agent.{name}."
            experiment.get_agent_config(name)
            table = "search.space."
            for config in experiment.list_agent_configs(name):
                if reason := experiment.find_incompatibility(config):
                    raise ExperimentError(f"{origin}: the agent '{name}' {reason}")
    except ValidationError as error:
        raise ExperimentError(f"{origin}: {_describe_error(error, table)}") from None
    except FeatureError as error:
        raise ExperimentError(f"{origin}: {error}") from None
    known = {*experiment.agents, *AGENTS}
    if unknown := [
        n for n, own in experiment.agent.items() if n not in known and "like" not in own
    ]:
        raise ExperimentError(
            f"{origin}: [agent.{unknown[0]}] is the name of no agent in `agents`."
        )
    return experiment


def merge_settings(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key. The value `default` resets a key."""
    result = dict(base)
    if "fees" in changes:  # an inherited flat cost would hide them
        result.pop("cost_bp", None)
    for key, value in changes.items():
        if isinstance(value, dict) and "source" not in value and "talib" not in value:
            inner = result.get(key)
            result[key] = merge_settings(inner if isinstance(inner, dict) else {}, value)
        elif value == "default":
            result.pop(key, None)
        else:
            result[key] = value
    return result


def read_settings(home: Home, file: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    if file in children:
        raise ExperimentError(f"{file.name} extends itself, through {children[-1].name}.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ExperimentError(f"{file.name} is over the limit of 1 MB for an experiment file.")
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise ExperimentError(f"{file.name} is not TOML in UTF-8: {error}") from None
    settings = resolve_plugins(home, settings, file.parent)
    if "extends" not in settings:
        return settings
    parent = locate_experiment(home, str(settings.pop("extends")), child=file)
    return merge_settings(read_settings(home, parent, (*children, file)), settings)


def make_portable_path(home: Home, path: Path) -> str:
    """A path in the home is made relative to its experiments, so that the home can move."""
    path = path.resolve()
    return os.path.relpath(path, home.experiments) if path.is_relative_to(home.root) else str(path)


def resolve_plugins(home: Home, settings: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """The settings with users' code read and data paths resolved, relative to `directory`."""

    def read_code(plugin: Any) -> Any:
        if not isinstance(plugin, str):
            return plugin
        file, _, name = plugin.rpartition(":")
        if not file.endswith(".py"):
            raise ExperimentError(f"Name your own code as 'file.py:name', not '{plugin}'.")
        if not (path := directory / Path(file).expanduser()).is_file():
            raise ExperimentError(f"There is no file {path}.")
        return {"file": path.name, "name": name, "source": decode_source(path.read_bytes())}

    def resolve_data(plugin: Any) -> Any:
        plugin = {"file": plugin} if isinstance(plugin, str) else plugin
        if not (isinstance(plugin, dict) and "file" in plugin):
            return plugin
        return plugin | {
            "file": make_portable_path(home, directory / Path(str(plugin["file"])).expanduser())
        }

    resolved = dict(settings)
    for key, resolve in zip(_PLUGIN_TABLES, [read_code] * 3 + [resolve_data] * 2, strict=True):
        if isinstance(plugins := settings.get(key), dict):
            resolved[key] = {
                n: plugin if plugin == "default" else resolve(plugin)
                for n, plugin in plugins.items()
            }
        elif plugins not in (None, "default"):
            hint = " To choose what agents see, set learner.features." * (key == "features")
            raise ExperimentError(f"`{key}` is a table of your own, as in [{key}].{hint}")
    return resolved


def _parse_override(override: str) -> dict[str, Any]:
    """`a.b=1` as nested tables. Text needs no quotes, and a list of names no brackets."""
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals):
        raise ExperimentError(f"--set takes KEY=VALUE, not '{override}'.")
    *tables, last = key.split(".")
    value: Any = text
    with suppress(ValueError):
        value = tomllib.loads(f"value = {text}")["value"]
    names = last in ("symbols", "agents", "baselines", "features", "sees", "figures")
    if names and not isinstance(value, list) and text != "default":
        value = text.strip("[]\"'").replace(",", " ").split()
    for table in reversed([*tables, last]):
        value = {table: value}
    return value


def _describe_error(error: ValidationError, table: str) -> str:
    problems = [p for p in error.errors() if p["type"] != "default_factory_not_called"]
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    path = [str(part) for part in problem["loc"] if re.fullmatch(r"[a-z_][\w-]*", str(part))]
    key = table + ".".join(path)
    if problem["type"] == "extra_forbidden":
        known = {
            k: prefix + k for prefix, model in reversed(_TABLES.items()) for k in model.model_fields
        }
        matches = get_close_matches(str(problem["loc"][-1]).lower(), known, 1)
        hint = (
            f"Did you mean '{known[matches[0]]}'?" if matches else "docs/experiments.md lists them."
        )
        return f"unknown key '{table}{'.'.join(map(str, problem['loc']))}'. {hint}"
    if problem["type"] == "missing":
        return f"the key '{key}' is missing, and has no default."
    if problem["type"] == "value_error":
        reason = problem["msg"].removeprefix("Value error, ")
        return f"{key.rstrip('.')}: {reason}." if key else f"{reason}."
    return f"{key}: {problem['msg']}, not {str(problem['input'])[:60]!r}."
