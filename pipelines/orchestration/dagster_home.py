"""Chooses the path to pass to Dagster as its home directory."""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from warehouse.storage.home import Home

# Dagster reads the path of dagster.yaml as a glob, and those of its databases as URLs.
_SPECIAL_CHARACTER = re.compile(r"[*?\[%#]")


def get_dagster_home(home: Home) -> Path:
    """`home.dagster`, or a symlink to it if its path holds a character that Dagster misreads."""
    if not _SPECIAL_CHARACTER.search(str(home.dagster)):
        return home.dagster
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    link = cache / "tradetrial" / hashlib.sha256(os.fsencode(home.dagster)).hexdigest()[:16]
    if not _SPECIAL_CHARACTER.search(str(link)):
        with suppress(OSError):  # it exists, or the cache is read-only
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(home.dagster)
        if link.resolve() == home.dagster.resolve():
            return link
    link = Path(tempfile.mkdtemp(prefix="tradetrial-"), "dagster")
    link.symlink_to(home.dagster)
    return link
