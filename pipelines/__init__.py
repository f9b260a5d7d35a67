"""Dagster definitions, experiments, studies, reports, the command line and the Python API."""
