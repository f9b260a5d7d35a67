"""Repairs a home before a job, so that one damaged file blocks no other work."""

from pipelines.data.stored_features import update_features
from warehouse.maintenance import quality
from warehouse.maintenance.repair import remove_damaged_files
from warehouse.storage.home import Home


def repair_home(home: Home, *, thorough: bool = False) -> int:
    """Move damaged data files aside, rebuild the derived tables, and return the file count."""
    if damaged := remove_damaged_files(home, thorough=thorough):
        quality.update_coverage(home)
        update_features(home)
    return len(damaged)
