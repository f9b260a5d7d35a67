"""Starts Dagster's web server and daemon."""

import os
import sys
from typing import NoReturn

from pipelines.orchestration.automation import SCHEDULES_VARIABLE
from pipelines.orchestration.dagster_home import get_dagster_home
from pipelines.orchestration.instance import open_instance
from warehouse.storage.home import Home

HOST = "127.0.0.1"


def serve_ui(home: Home, port: int, schedules: bool) -> NoReturn:
    """Replace this process with `dg dev`."""
    with open_instance(home):
        os.chdir(home.dagster)  # Dagster imports from the working directory, so avoid the user's
    os.environ |= {SCHEDULES_VARIABLE: "on"} if schedules else {}
    os.environ |= {"DAGSTER_HOME": str(get_dagster_home(home)), "TRADETRIAL_HOME": str(home.root)}
    dg_dev = [sys.executable, "-c", "from dagster_dg_cli.cli import main; main()", "dev"]
    os.execv(sys.executable, [*dg_dev, "-m", "pipelines.definitions", "-h", HOST, "-p", str(port)])
