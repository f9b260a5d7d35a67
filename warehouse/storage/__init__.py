"""Immutable Parquet files, the manifest that commits them, and the DuckDB catalog over them."""
