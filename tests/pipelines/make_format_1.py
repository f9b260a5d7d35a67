"""Generated `format_1.zip`. The archive of a released format is never regenerated."""

import os
import tempfile
import zipfile
from pathlib import Path

from tests.markets import generate_random_walk
from tests.pipelines.commands import run_command, run_query, write_candles, write_experiment
from warehouse.schema import TABLES
from warehouse.storage.home import Home

if __name__ == "__main__":
    temp_directory = Path(tempfile.mkdtemp())
    os.environ |= {"TRADETRIAL_HOME": str(temp_directory / "home"), "TRADETRIAL_WORKERS": "1"}
    home = Home.from_environment()
    os.chdir(temp_directory)

    def import_bars(bar_count):
        for seed, symbol in enumerate(("AAA", "BBB"), 1):
            file = write_candles(Path("data"), symbol, generate_random_walk(bar_count, seed))
            file.write_text(file.read_text() + "2009-01-05,-1,1,1,1\n")
        run_command("import", "data")

    import_bars(400)
    search = {"trials": 2, "seeds": 1, "space": {"hidden": [[4], [3]]}}
    settings = {"symbols": ["AAA", "BBB"], "agents": ["sharpe", "dqn"], "search": search}
    write_experiment(home, "small", train_window="6mo", seeds=1, **settings)
    run_command("run", "small")
    (home.views / "last_closes.sql").write_text(
        "select symbol, arg_max(close, ts) from bars group by 1"
    )
    import_bars(403)

    counts = (
        f"{name},{run_query(home, f'select count(*) from {name}').item()}\n" for name in TABLES
    )
    (home.root / "counts.csv").write_text("name,rows\n" + "".join(counts))
    patterns = ("*.csv", "*/*.toml", "*/*.sql", "store/*.json", "store/*/*.parquet", "weights/*/*")
    with zipfile.ZipFile(
        Path(__file__).with_name("format_1.zip"), "w", zipfile.ZIP_DEFLATED
    ) as archive:
        for file in sorted(file for pattern in patterns for file in home.root.glob(pattern)):
            archive.write(file, file.relative_to(home.root))
