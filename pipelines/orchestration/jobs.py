"""The jobs that the UI, the schedules and the command line all run."""

import dagster as dg

DAILY_ASSETS = ("signals", "forward_results")
MARKET_DATA_ASSETS = ("bars", "quarantine", "features")
DOWNSTREAM_OF_SOURCES = (*MARKET_DATA_ASSETS, *DAILY_ASSETS)
RESEARCH_ASSETS = ("inputs", "agents", "backtests", "verdicts", "report")

refresh_job = dg.define_asset_job(
    "refresh",
    dg.AssetSelection.groups("sources", "market_data", "daily"),
    description="Fetch what is new from each source in use, and update features and signals.",
)
track_job = dg.define_asset_job(
    "track",
    dg.AssetSelection.groups("daily"),
    description="Record and score the signals of new bars, and find stale results.",
)
experiment_job = dg.define_asset_job(
    "experiment",
    dg.AssetSelection.all(),
    description="One experiment, from fetching the bars that it lacks through to its report.",
)
