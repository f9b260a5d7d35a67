"""Dagster assets and their checks. Each body reads, calls and writes."""
