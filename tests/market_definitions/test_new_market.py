"""A new market needs only its TOML file."""

import shutil
import subprocess
import sys
from pathlib import Path

import markets

DEFINITION = r"""
description = "Frankfurt"
zone = "Europe/Berlin"
close_hour = 17.5
session_hours = 8.5
exchange = "XFRA"
jump_ratio = 1.8
symbols = '.+\.DE'

[rules]
commission_bp = 7
"""
# In a new process, because some modules read `MARKETS` when they are imported.
SCRIPT = """
from pathlib import Path
from markets.rules import get_rules
from warehouse.readers.files import read_files
from warehouse.readers.options import ImportOptions
from warehouse.sources.yahoo_tickers import parse_listing

for options in (ImportOptions(), ImportOptions(market="de")):
    (bars,) = (batch.bars for batch in read_files([Path("SAP.DE.csv")], options) if len(batch.bars))
    print(*bars.select("symbol", "market", "ts").row(0))
print(parse_listing("SAP.DE").market, get_rules("de", "SAP.DE")["commission_bp"])
"""


def test_one_file_gives_a_market_its_symbols_time_zone_and_rules(tmp_path, monkeypatch):
    package = Path(markets.__file__).parent
    shutil.copytree(package, tmp_path / "markets")
    (tmp_path / "markets/data/de.toml").write_text(DEFINITION)
    (tmp_path / "SAP.DE.csv").write_text("Date,Close\n2024-07-08 10:00,1\n2024-07-08 11:00,2\n")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)
    assert output.splitlines() == ["SAP.DE de 2024-07-08 08:00:00"] * 2 + ["de 7"]
