"""Quality checks and repair of stored data."""
