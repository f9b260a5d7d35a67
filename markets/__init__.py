"""Market definitions, one TOML file each, and the clocks, calendars and rules derived from them."""
