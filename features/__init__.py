"""Indicators as Polars expressions, with their validation."""
