"""Static analysis of a Polars expression's syntax tree for operations that read later rows."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

MAX_TRANSPARENT_LENGTH = 6000  # characters of JSON: about a hundred operations or constants
_OFFSET_FUNCTIONS = {"Shift", "ShiftAndFill", "Diff", "PctChange"}
_READS_AHEAD = {"Reverse", "Interpolate", "InterpolateBy", "PeakMax", "PeakMin", "IsLastDistinct"}
_READS_ALL_ROWS = {"Rank", "Quantile", "QCut", "ArgMax", "ArgMin", "Correlation"}
_READS_ALL_ROWS |= {"Skew", "Kurtosis", "Any", "All", "IsUnique", "IsDuplicated"}
_CAUSAL_AGGREGATES = {"First", "FirstNonNull", "Count", "Implode"}
_TIME_COLUMNS = [{"Column": "date"}, {"Column": "ts"}]


def find_look_ahead(expression: pl.Expr) -> str | None:
    """Describe the first operation that reads later rows, even if the data never triggers it."""
    return next(_list_look_aheads(_parse_expression(expression), in_window=False), None)


def is_transparent(expression: pl.Expr) -> bool:
    """Whether `expression` can depend only on its input columns.

    It must call no Python function, which could read a file, and must be too short to embed a
    lookup table of future values.
    """
    tree = _parse_expression(expression)
    calls_python = tree is None or any(
        _contains_node(tree, k) for k in ("AnonymousFunction", "Map")
    )
    return not calls_python and len(json.dumps(tree)) < MAX_TRANSPARENT_LENGTH


def _parse_expression(expression: pl.Expr) -> Any:
    try:
        return json.loads(expression.meta.serialize(format="json"))
    except pl.exceptions.PolarsError:  # it contains a Python object that cannot be pickled
        return None


def _list_children(node: Any) -> list[Any]:
    values = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [child for child in values if isinstance(child, dict | list)]


def _contains_node(node: Any, node_type: str) -> bool:
    found = isinstance(node, dict) and node_type in node
    return found or any(_contains_node(child, node_type) for child in _list_children(node))


def _get_variant_name(variant: str | dict[str, Any]) -> str:
    name = variant if isinstance(variant, str) else next(iter(variant))
    return (
        _get_variant_name(variant[name])
        if name == "Boolean" and isinstance(variant, dict)
        else name
    )


def _is_negative(node: Any) -> bool:
    if _contains_node(node, "Column") or "Element" in str(node):
        return False
    expression = pl.Expr.deserialize(json.dumps(node).encode(), format="json")
    return bool(pl.select((expression < 0).any()).item())


def _list_look_aheads(node: Any, in_window: bool) -> Iterator[str]:
    """`in_window` is true if aggregates at `node` cover a trailing window or a single day."""
    whole_series = None
    match node:
        case {"Eval": {"expr": source}}:
            yield from _list_look_aheads(source, in_window)
            return
        case {"Rolling": {"offset": {"negative": False}}}:
            yield "a rolling window with an offset of 0 or more"
        case {"Rolling": _}:
            in_window = True
        case {"Over": {"partition_by": keys}} if any(key in keys for key in _TIME_COLUMNS):
            in_window = True
        case {"Function": {"input": inputs, "function": function}}:
            name = _get_variant_name(function)
            if name in _OFFSET_FUNCTIONS and _is_negative(inputs[1]):
                yield f"{name} by a negative number of rows"
            if name in _READS_AHEAD:
                yield name
            whole_series = name if name in _READS_ALL_ROWS else None
        case {"Agg": aggregate} if _get_variant_name(aggregate) not in _CAUSAL_AGGREGATES:
            whole_series = _get_variant_name(aggregate)
        case {"Sort": _} | {"SortBy": _}:
            whole_series = "Sort"
        case {"center": True}:
            yield "a centred window"
        case {"reverse": True} | {"Backward": _}:
            yield "a reverse scan from the last row"
    if whole_series and not in_window and _contains_node(node, "Column"):
        yield f"{whole_series} over later rows as well as earlier ones"
    for child in _list_children(node):
        yield from _list_look_aheads(child, in_window)
