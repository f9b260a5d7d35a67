"""Schema and look-ahead checks that features must pass."""
