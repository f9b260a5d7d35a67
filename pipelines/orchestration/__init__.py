"""All the Dagster code: assets, jobs, schedules, sensors and resources."""
