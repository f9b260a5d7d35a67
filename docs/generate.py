"""Regenerates the reference tables in docs/*.md from the code. `make docs` runs it.

A page holds `<!-- generated: NAME -->` and `<!-- end generated -->` around each generated section,
where NAME is a key of `render_sections()`.
"""

import ast
import inspect
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import click
from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from models.rl.config import AGENTS, ALGORITHMS, NETWORKS
from models.simulation.account import AccountConfig, Fees
from models.simulation.rewards import RewardSettings
from models.simulation.splits import SplitConfig
from pipelines.cli import main as cli
from pipelines.experiments.config import MAX_SEEDS, Experiment, Search
from pipelines.experiments.plugins import DataFileConfig
from warehouse.schema import TABLES, Column
from warehouse.sources import SOURCES

DOCS_DIRECTORY = Path(__file__).parent
SECTION = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end generated -->)", re.DOTALL)

_KEY_COLUMNS = ["source", "symbol", "timeframe", "ts", "date"]
_KEY_COLUMNS += ["experiment", "strategy", "seed", "fold", "split"]
_COMPARISONS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
# Models that an experiment file writes in another form than a table of their fields.
_MODEL_FORMS = {
    "CodePlugin": '`"FILE.py:NAME"`',
    "TalibPlugin": "`{ talib = ... }`",
    "DataFileConfig": "path or table",
    "Range": "`{ low, high, log }`",
}
# The type and default of fields whose validator accepts more than their annotation states.
_OVERRIDES = {
    (Experiment, "seeds"): (f"integer, 1 to {MAX_SEEDS:,}; or list of integers", "`10`"),
}


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def render_row(cells: Sequence[str]) -> str:
        cells = [" ".join(cell.split()).removesuffix(".").replace("|", r"\|") for cell in cells]
        return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)

    return "\n".join([render_row(header), "|---" * len(header) + "|", *map(render_row, rows)])


def format_value(value: Any) -> str:
    """A value in TOML syntax."""
    return json.dumps(value, ensure_ascii=False)


def format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def describe_type(schema: Mapping[str, Any]) -> str:
    """The type and allowed values of a JSON schema."""
    if "anyOf" in schema:
        options = [describe_type(s) for s in schema["anyOf"] if s.get("type") != "null"]
        return " or ".join(options)
    if "enum" in schema or "const" in schema:
        return format_names(map(format_value, schema.get("enum") or [schema["const"]]))
    if "$ref" in schema or "properties" in schema:
        return _MODEL_FORMS.get(schema.get("$ref", "").rpartition("/")[2], "table")
    if schema.get("type") == "array":
        limit = f"up to {schema['maxItems']:,} " if "maxItems" in schema else ""
        items = describe_type(schema["items"])
        return f"list of {limit}({items})" if items else "list"
    if schema.get("type") == "object":
        values = schema.get("additionalProperties")
        values = next(iter(schema.get("patternProperties", {}).values()), values)
        return f"table of ({describe_type(values)})" if isinstance(values, dict) else "table"
    name = schema.get("format") or schema.get("type", "")
    if "pattern" in schema:
        return f"{name} matching `{schema['pattern']}`"
    if "minimum" in schema and "maximum" in schema:
        return f"{name}, {schema['minimum']:,} to {schema['maximum']:,}"
    bounds = [f"{sign} {schema[key]:,}" for key, sign in _COMPARISONS.items() if key in schema]
    return " ".join([name, " and ".join(bounds)]).strip()


def describe_field_type(field: FieldInfo) -> str:
    annotation = (
        Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    )
    description = describe_type(TypeAdapter(annotation).json_schema())
    return re.sub(r"\((\w+)\)", r"\1s", description)  # "list of (string)" is "list of strings"


def describe_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    is_empty = field.default_factory or field.default in (None, "", [])
    if is_empty or isinstance(field.default, BaseModel):
        return ""
    return f"`{format_value(field.default)}`"


def read_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """The attribute docstrings of a model and its bases. pydantic can collect them too, but would
    parse the source at every start-up."""
    docstrings = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        body = ast.parse(inspect.getsource(base)).body[0].body
        for statement, following in pairwise(body):
            match statement, following:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = text
    return docstrings


def list_declared_fields(model: type[BaseModel]) -> list[str]:
    """The fields that `model` declares itself, without those that it only inherits."""
    return [name for name in inspect.get_annotations(model) if name in model.model_fields]


def render_settings(
    model: type[BaseModel], names: Iterable[str] | None = None, notes: Mapping[str, str] = {}
) -> str:
    """A table of settings.

    Args:
        model: The config class.
        names: The fields to list; by default those that `model` declares.
        notes: Text to append to the description, by field name.
    """
    docstrings, rows = read_docstrings(model), []
    for name in names or list_declared_fields(model):
        field = model.model_fields[name]
        if not (description := field.description or docstrings.get(name)):
            raise ValueError(f"{model.__name__}.{name} has no docstring or description.")
        cells = describe_field_type(field), describe_default(field)
        cells = _OVERRIDES.get((model, name), cells)
        rows.append((f"`{name}`", *cells, f"{description} {notes.get(name, '')}"))
    return render_table(("Key", "Type", "Default", "Meaning"), rows)


def render_agent_settings() -> str:
    """A table for each config class, bases first, headed by the algorithms or networks using it."""
    registered = [*NETWORKS.values(), *ALGORITHMS.values()]
    bases = [base for config in registered for base in reversed(config.__mro__)]
    blocks = []
    for model in dict.fromkeys(base for base in bases if issubclass(base, BaseModel)):
        networks = [name for name, config in NETWORKS.items() if issubclass(config, model)]
        algorithms = {} if networks else ALGORITHMS
        algorithms = {
            name: config for name, config in algorithms.items() if issubclass(config, model)
        }
        notes, names = {}, []
        for field in list_declared_fields(model):
            excluded = [
                name for name, config in algorithms.items() if field in config.fixed_settings
            ]
            if networks or len(excluded) < len(algorithms):
                names.append(field)
            if excluded:
                notes[field] = f"Not for {format_names(excluded)}."
        if names:
            kind, users = ("Network", networks) if networks else ("Algorithm", algorithms)
            heading = f"### {kind}{'s' * (len(users) > 1)} {format_names(users)}"
            blocks += [heading, render_settings(model, names, notes)]
    return "\n\n".join(blocks)


def render_agent_presets() -> str:
    rows = []
    for agent, preset in AGENTS.items():
        settings = [f"{k} = {format_value(v)}" for k, v in preset.items() if k != "algorithm"]
        rows.append((f"`{agent}`", f"`{preset['algorithm']}`", format_names(settings)))
    return render_table(("Agent", "Algorithm", "Sets"), rows)


def render_import_options() -> str:
    rows = []
    for option in cli.commands["import"].params:
        if isinstance(option, click.Option):
            choices = format_names(getattr(option.type, "choices", ()))
            values = "flag" if option.is_flag else choices or "string"
            default = f" Default: `{option.default}`" if option.show_default else ""
            rows.append((f"`{option.opts[0]}`", values, f"{option.help}{default}"))
    return render_table(("Option", "Values", "Meaning"), rows)


def render_columns(columns: Iterable[Column]) -> str:
    rows = [(f"`{column.name}`", column.type, column.comment) for column in columns]
    return render_table(("Column", "Type", "Meaning"), rows)


def render_warehouse_tables() -> str:
    """Every table. The most common definition of each of `_KEY_COLUMNS` is listed only once."""
    counts = Counter(column for table in TABLES.values() for column in table.columns)
    shared = [
        max((column for column in counts if column.name == name), key=counts.__getitem__)
        for name in _KEY_COLUMNS
    ]
    blocks = ["## Shared columns", render_columns(shared)]
    for table in TABLES.values():
        blocks += [f"## {table.name}", table.comment]
        if names := [column.name for column in table.columns if column in shared]:
            blocks.append(f"Shared: {format_names(names)}.")
        blocks.append(render_columns(column for column in table.columns if column not in shared))
    return "\n\n".join(blocks)


def render_sections() -> dict[str, str]:
    """The Markdown of every generated section, by name."""
    return {
        "experiment": render_settings(Experiment),
        "splits": render_settings(SplitConfig),
        "account": render_settings(AccountConfig),
        "fees": render_settings(Fees),
        "search": render_settings(Search),
        "data-file": render_settings(DataFileConfig),
        "agent-presets": render_agent_presets(),
        "agent-settings": render_agent_settings(),
        "reward-settings": render_settings(RewardSettings),
        "import-options": render_import_options(),
        "tables": render_warehouse_tables(),
    } | {
        f"source-{name}": render_settings(source.settings, source.settings.model_fields)
        for name, source in SOURCES.items()
        if list(source.settings.model_fields) != ["symbols"]
    }


def render_pages() -> dict[Path, str]:
    """Each page's text, with its generated sections up to date."""
    sections = render_sections()
    pages = {page: page.read_text("utf-8") for page in sorted(DOCS_DIRECTORY.glob("*.md"))}
    marked = {match[2] for text in pages.values() for match in SECTION.finditer(text)}
    if unmatched := marked ^ set(sections):
        raise ValueError(f"Sections without a marker, or markers without a section: {unmatched}")
    return {
        page: SECTION.sub(lambda match: f"{match[1]}{sections[match[2]]}\n{match[3]}", text)
        for page, text in pages.items()
    }


if __name__ == "__main__":
    for page, text in render_pages().items():
        page.write_text(text, "utf-8")
