"""Validates batches of bars, and merges them with the stored ones."""
