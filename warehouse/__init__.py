"""Storage, table schemas, SQL views and data sources."""
