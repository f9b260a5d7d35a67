"""Baselines and trained agents, behind the one interface that a backtest uses."""
