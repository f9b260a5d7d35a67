"""Merges batches of one source's bars with the stored bars."""

import polars as pl

from markets.definitions import DEFAULT_MARKET, MARKETS
from warehouse.ingestion.adjustment import BAR_KEYS, fill_factors, merge_bars
from warehouse.ingestion.corporate_actions import ActionFinder
from warehouse.ingestion.identity import describe_mismatch, may_jump
from warehouse.ingestion.overlap import (
    fill_from_stored,
    find_changed_bars,
    rescale_to_stored_factors,
)
from warehouse.ingestion.special_treatment import update_special_treatment
from warehouse.ingestion.validation import check_bars
from warehouse.schema.market import SYMBOL_TIMEFRAME
from warehouse.storage.series import is_group_start
from warehouse.storage.store import Transaction, get_schema, split_into_batches


def get_extents(bars: pl.DataFrame) -> pl.DataFrame:
    """One row per series of sorted `bars`: its row count and first and last ts, date and close."""
    is_start = bars.select(is_group_start(*SYMBOL_TIMEFRAME)).to_series()
    summary_columns = bars.select(
        *SYMBOL_TIMEFRAME, pl.col("^(market|asset_class)$"), "ts", "date", "close"
    )
    first, last = (
        summary_columns.filter(is_start),
        summary_columns.filter(is_start.shift(-1, fill_value=True)),
    )
    starts = is_start.arg_true()
    return last.select(
        pl.exclude("ts", "date", "close"),
        first_close=first["close"],
        last_close="close",
        first_ts=first["ts"],
        last_ts="ts",
        first_date=first["date"],
        last_date="date",
        rows=(starts.shift(-1, fill_value=bars.height) - starts).cast(pl.Int64),
    )


def _keep_series(rows: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    return rows.join(series, SYMBOL_TIMEFRAME, "semi", maintain_order="left")


def _drop_series(rows: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    return rows.join(series, SYMBOL_TIMEFRAME, "anti", maintain_order="left")


class BarWriter:
    """Stores batches of one source's bars, and keeps its rows of `series` consistent."""

    def __init__(
        self,
        transaction: Transaction,
        source: str,
        authoritative: bool,
        replace: bool,
        halts: list[pl.DataFrame],
    ) -> None:
        self.transaction, self.source = transaction, source
        self.authoritative, self.halts = authoritative, halts
        self.series = self.series_before = transaction.read("series", source).sort(SYMBOL_TIMEFRAME)
        self.to_replace = self.series if replace else self.series.clear()
        self.failures: list[str] = []

    def write_batch(self, incoming: pl.DataFrame) -> int:
        """Merge sorted bars with the stored ones, and return the number that are new or changed."""
        extents = get_extents(incoming)
        labels = self._get_labels(extents)
        self._delete_replaced(extents)
        action_finder = ActionFinder(self.transaction.home, labels, self.authoritative, self.halts)
        bars = incoming.with_columns(source=pl.lit(self.source)).select(get_schema("bars").names())
        stored_series = _keep_series(self.series, extents)
        if stored_series.is_empty():
            change_count = self._append_bars(fill_factors(bars, action_finder), extents)
        else:
            stored = self._read_overlap(extents, stored_series)
            changed_bars = find_changed_bars(bars, stored)
            differing = changed_bars.join(stored, BAR_KEYS, suffix="_old")
            if (mismatched := self._reject_mismatches(bars, extents, stored, differing)).height:
                accepted = _drop_series(incoming, mismatched)
                return self.write_batch(accepted) if accepted.height else 0
            if differing.height or stored_series["factor_scale"].count():
                bars = self._reconcile_bars(bars, stored, stored_series)
                changed_bars = find_changed_bars(bars, stored)
            change_count = self._update_series(
                bars, changed_bars, stored_series, stored, action_finder
            )
        self._update_labels(labels, stored_series)
        update_special_treatment(self.transaction, self.source, incoming)
        return change_count

    def finish(self, rejected: pl.DataFrame) -> None:
        """Store the `rejected` rows that are not yet in `quarantine`, and the updated `series`."""
        same_row = ["symbol", "reason", "row"]
        if rejected.height:
            stored = self.transaction.scan("quarantine", self.source).select(same_row).collect()
            new = rejected.unique(same_row, keep="first", maintain_order=True).join(
                stored, same_row, "anti", nulls_equal=True, maintain_order="left"
            )
            new = new.with_columns(source=pl.lit(self.source))
            self.transaction.append("quarantine", self.source, new)
        if not self.series.sort(SYMBOL_TIMEFRAME).equals(self.series_before):
            self.transaction.replace("series", self.source, self.series.sort(SYMBOL_TIMEFRAME))

    def _get_labels(self, extents: pl.DataFrame) -> pl.DataFrame:
        """Each series' market and asset class: the incoming value, or else the stored one."""
        return extents.join(self.series, SYMBOL_TIMEFRAME, "left", suffix="_stored").select(
            *SYMBOL_TIMEFRAME,
            pl.coalesce("market", "market_stored", pl.lit(DEFAULT_MARKET)),
            pl.coalesce("asset_class", "asset_class_stored"),
        )

    def _delete_replaced(self, extents: pl.DataFrame) -> None:
        if (series := _keep_series(self.to_replace, extents)).is_empty():
            return
        self.to_replace = _drop_series(self.to_replace, series)
        self.series = _drop_series(self.series, series)
        for table in ("bars", "features", "feature_state", "coverage"):
            self.transaction.remove_series(table, self.source, series)
        unused = series.join(self.series, "symbol", "anti")  # in any timeframe
        for table in ("quarantine", "special_treatment"):
            self.transaction.remove_series(table, self.source, unused, keys=["symbol"])

    def _reject_mismatches(
        self,
        bars: pl.DataFrame,
        extents: pl.DataFrame,
        stored: pl.DataFrame,
        differing: pl.DataFrame,
    ) -> pl.DataFrame:
        """The keys of the series whose incoming bars belong to a different instrument."""
        keys = extents.select(SYMBOL_TIMEFRAME)
        if self.authoritative:
            return keys.clear()
        restated = differing.filter(pl.col("close") != pl.col("close_old"))
        ends = stored.group_by(SYMBOL_TIMEFRAME).agg(end=pl.last("ts"), end_close=pl.last("close"))
        jumps = may_jump(pl.col("end_close"), pl.col("first_close"), pl.col("rows"))
        # A series with no `end` has incoming dates before or between its stored ones.
        disjoint = extents.join(ends, SYMBOL_TIMEFRAME, "left").filter(
            (jumps & (pl.col("first_ts") > pl.col("end"))).fill_null(True)
        )
        candidates = _keep_series(
            self.series,
            pl.concat([restated.select(SYMBOL_TIMEFRAME), disjoint.select(SYMBOL_TIMEFRAME)]),
        )
        mismatched = []
        for batch in split_into_batches(candidates):
            old = self.transaction.read_series("bars", self.source, batch, "market")
            new = _keep_series(bars, batch).partition_by(SYMBOL_TIMEFRAME, as_dict=True)
            for key, old_bars in old.partition_by(SYMBOL_TIMEFRAME, as_dict=True).items():
                if reason := describe_mismatch(old_bars, new[key], old_bars["market"][0]):
                    mismatched.append(key)
                    self.failures.append(
                        f"{' '.join(key)} was refused as a different instrument from the one that "
                        f"source '{self.source}' has under that symbol: {reason}. Give it its own "
                        "--symbol or --source, or use --replace to delete the stored series."
                    )
        return pl.DataFrame(mismatched, keys.schema, orient="row")

    def _reconcile_bars(
        self, bars: pl.DataFrame, stored: pl.DataFrame, stored_series: pl.DataFrame
    ) -> pl.DataFrame:
        """Fill nulls in `bars` from `stored`, and rescale its factors to the stored scale."""
        bars = fill_from_stored(bars, stored)
        if self.authoritative:  # such a source rescales non-overlapping bars itself
            return rescale_to_stored_factors(
                bars, stored, stored_series.with_columns(factor_scale=1.0)
            )[0]
        bars, scales = rescale_to_stored_factors(bars, stored, stored_series)
        scales = scales.with_columns(pl.col("factor_scale").replace(1.0, None))
        self.series = self.series.update(scales, SYMBOL_TIMEFRAME, include_nulls=True)
        return bars

    def _update_series(
        self,
        bars: pl.DataFrame,
        changed_bars: pl.DataFrame,
        stored_series: pl.DataFrame,
        stored: pl.DataFrame,
        action_finder: ActionFinder,
    ) -> int:
        """Append to series whose changed bars all follow the stored ones; rewrite the others."""
        ends = stored_series.select(*SYMBOL_TIMEFRAME, end="last_date").join(
            stored.group_by(SYMBOL_TIMEFRAME).last().select(*SYMBOL_TIMEFRAME, "ts", "date"),
            SYMBOL_TIMEFRAME,
            "left",
        )
        is_append = (pl.col("date") == pl.col("end")) & (pl.col("first_ts") > pl.col("ts"))
        restated = (
            get_extents(changed_bars)
            .join(ends, SYMBOL_TIMEFRAME)
            .filter(~is_append.fill_null(False))
        )

        added = _drop_series(changed_bars, restated)
        anchors = _keep_series(stored, added).group_by(SYMBOL_TIMEFRAME).last().select(bars.columns)
        chained = fill_factors(pl.concat([anchors, added]).sort(BAR_KEYS), action_finder)
        appended = chained.join(anchors, BAR_KEYS, "anti", maintain_order="left")
        change_count = self._append_bars(appended, get_extents(appended))
        for series in split_into_batches(_keep_series(stored_series, restated)):
            change_count += self._rewrite_series(series, _keep_series(bars, series), action_finder)
        return change_count

    def _read_overlap(self, extents: pl.DataFrame, stored_series: pl.DataFrame) -> pl.DataFrame:
        """Read the stored bars in the incoming date range, or else the last stored day."""
        windows = extents.join(stored_series, SYMBOL_TIMEFRAME, suffix="_stored").select(
            *SYMBOL_TIMEFRAME,
            since=pl.min_horizontal("first_date", "last_date_stored"),
            until="last_date",
        )
        since, until = windows.select(pl.min("since"), pl.max("until")).row(0)
        return (
            self.transaction.scan("bars", self.source, stored_series["symbol"].to_list())
            .filter(pl.col("date").is_between(since, until))
            .join(windows.lazy(), SYMBOL_TIMEFRAME)
            .filter(pl.col("date").is_between("since", "until"))
            .drop("since", "until")
            .sort(BAR_KEYS)
            .collect(engine="streaming")
        )

    def _append_bars(self, bars: pl.DataFrame, extents: pl.DataFrame) -> int:
        if bars.height:
            self.transaction.append("bars", self.source, bars)
            self._record_extents(extents.with_columns(features_stale_from="first_ts"))
        return bars.height

    def _rewrite_series(
        self, series: pl.DataFrame, incoming: pl.DataFrame, action_finder: ActionFinder
    ) -> int:
        stored = self.transaction.read_series("bars", self.source, series)
        merged = merge_bars(stored, incoming, action_finder)
        changed_bars = find_changed_bars(merged, stored)
        if changed_bars.height:
            self.transaction.remove_series("bars", self.source, series)
            self.transaction.append("bars", self.source, merged)
            stale = get_extents(changed_bars).select(
                *SYMBOL_TIMEFRAME, features_stale_from="first_ts"
            )
            self.series = self.series.update(
                series.select(*SYMBOL_TIMEFRAME, rows=0), SYMBOL_TIMEFRAME
            )
            self._record_extents(get_extents(merged).join(stale, SYMBOL_TIMEFRAME, "left"))
        return changed_bars.height

    def _record_extents(self, written: pl.DataFrame) -> None:
        """Update the row counts and date ranges in `series` with the `written` extents."""
        written = written.with_columns(source=pl.lit(self.source))
        combined = pl.concat([_keep_series(self.series, written), written], how="diagonal")
        totals = combined.group_by(SYMBOL_TIMEFRAME).agg(
            pl.first("source", "market", "asset_class", "factor_scale"),
            pl.min("first_date", "features_stale_from"),
            pl.max("last_date"),
            pl.sum("rows"),
        )
        self.series = pl.concat([_drop_series(self.series, written), totals[self.series.columns]])

    def _update_labels(self, labels: pl.DataFrame, stored_series: pl.DataFrame) -> None:
        """Set market and asset class. Revalidate series whose new market forbids prices <= 0."""
        self.series = self.series.update(labels, SYMBOL_TIMEFRAME)
        allows_negative = pl.col("market").is_in(
            [m.name for m in MARKETS.values() if m.allows_negative_prices]
        )
        for series in split_into_batches(
            _keep_series(self.series, stored_series.filter(allows_negative)).remove(allows_negative)
        ):
            check_bars(self.transaction.read_series("bars", self.source, series, "market"))
