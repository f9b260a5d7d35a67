"""A result's assumptions as text, and the settings that reproduce it."""

import json

import tomlkit

from models.simulation.market import CAPITAL_IN_LOTS
from pipelines.experiments.published import PublishedResults

_ACCOUNTS = {
    "volatility": "A target from -1 to 1, scaled so that a full position carries {volatility:.0%} "
    "annual volatility. Returns are additive. Buy-and-hold is fully invested and compounds, so "
    "compare it by Sharpe ratio and not by equity.",
    "equity": "A target from -1 to 1 as a fraction of equity. Returns compound.",
    "portfolio": "Weights of one portfolio, with no shorting or borrowing. Returns compound. An "
    "instrument with no bar for a year is liquidated at its last close. Buy-and-hold allocates "
    "equal capital to each instrument, and never rebalances.",
    "cash": "Whole lots, limited by cash and holdings, with no shorting.",
    "shares": "Whole lots with no limit on cash and no shorting. Returns are on a capital that "
    f"is fixed before the test: the one given, or else {CAPITAL_IN_LOTS} lots at the first close.",
}
_FILLS = {
    "next-open": "An order decided on a bar's close fills at the next bar's open, or at its close "
    "where the series has no opens, or only repeats the previous close.",
    "close": "An order fills at the close on which it was decided, which favours fast strategies.",
}
_SOURCE_CAVEATS = {
    "kaggle": "The Kaggle set holds only companies that survived to 2017, so long positions "
    "have survivorship bias.",
}


def describe_assumptions(results: PublishedResults) -> dict[str, str]:
    experiment, metadata, account = results.experiment, results.metadata, results.experiment.account
    fees = experiment.fee_schedule
    costs = "Each market's own dated fees and taxes."
    if fees:
        charges = [f"{name.replace('_', ' ')} {value:g}" for name, value in fees if value]
        costs = ", ".join(charges).capitalize() + "." if charges else "None."
    folds = results.read_table("runs").unique("fold").sort("fold")
    splits = " ".join(
        f"Fold {fold['fold']} trains from {fold['train_start']}, validates from "
        f"{fold['validation_start']} and is tested from {fold['test_start']}."
        for fold in folds.to_dicts()
    )
    subject = (
        "The portfolio has"
        if account.kind == "portfolio"
        else "Each instrument has an account with"
    )
    sections = {
        "Data": f"{metadata['symbols']:,} series of {metadata['timeframe']} bars from source "
        f"{metadata['source']}. {_SOURCE_CAVEATS.get(metadata['source'], '')}",
        "Splits": splits and f"{splits} Scalers and checkpoints never see test data.",
        "Account": _ACCOUNTS[account.kind].format(volatility=account.volatility_target),
        "Portfolio": f"{subject} a starting capital of "
        f"{account.starting_capital:,.0f}. "
        "Idle cash earns nothing, and borrowing and shorting cost nothing.",
        "Fills": f"{_FILLS[experiment.fill]} Orders do not move prices.",
        "Costs": costs,
        "Imported positions": ", ".join(experiment.positions)
        and "Each is taken as decided on the close of its date. Whether the tool that made it saw "
        "later data, or was tuned on the test, cannot be checked here.",
        "Notes": metadata["notes"],
        "Version": f"Data {metadata['data_version']}, tradetrial {metadata['release']}, "
        f"{metadata['finished_at']:%Y-%m-%d %H:%M} UTC.",
    }
    return {name: text for name, text in sections.items() if text}


def dump_settings_file(results: PublishedResults) -> str:
    """An experiment file that reproduces these results on the same data."""
    return tomlkit.dumps(json.loads(results.metadata["settings"]))


def read_agent_settings(results: PublishedResults) -> dict[str, dict]:
    runs = results.read_table("runs").unique("strategy").sort("strategy")
    return {name: json.loads(text) for name, text in runs.select("strategy", "settings").rows()}
