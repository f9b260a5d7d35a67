"""Trains a population of seeds at once. `config` and `job` can be imported without torch."""
