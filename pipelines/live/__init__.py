"""Daily signals, forward results and staleness."""
