"""The market simulator: accounts, costs, ledgers, rewards, splits and return metrics."""
