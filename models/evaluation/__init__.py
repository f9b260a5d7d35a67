"""Backtests, their metrics, and the statistical tests behind a verdict."""
