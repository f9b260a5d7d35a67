import shutil

import pytest

from tests.markets import make_bars
from warehouse.errors import WarehouseError
from warehouse.storage import catalog
from warehouse.storage.manifest import Manifest
from warehouse.storage.store import Snapshot, begin_transaction, write_data_file

pytestmark = pytest.mark.usefixtures("empty_catalogs")


def append_bar(home, symbol):
    with begin_transaction(home) as transaction:
        transaction.append("bars", "files", make_bars([1.0], symbol=symbol))


def read_symbols(home):
    catalog.ensure_published(home)
    catalog.collect_garbage(home)
    return "".join(sorted(Snapshot(home).read("bars")["symbol"]))


def read_files(home):
    return {path.read_bytes() for path in home.store.rglob("*.parquet")}


@pytest.mark.parametrize("link", ["kept", "deleted", "flattened"])
@pytest.mark.parametrize("damage", ["deleted", "truncated", "other JSON", "old backup"])
def test_the_manifest_is_restored_from_its_newest_copy(home, damage, link):
    append_bar(home, "A")
    backup = home.manifest.read_text()
    append_bar(home, "B")
    append_bar(home, "C")
    home.manifest.unlink()
    if content := {"truncated": backup[:40], "other JSON": "{}", "old backup": backup}.get(damage):
        home.manifest.write_text(content)
    target = home.warehouse.resolve()
    if link != "kept":
        home.warehouse.unlink()
    if link == "flattened":
        shutil.copy(target, home.warehouse)
    assert read_symbols(home) == "ABC"
    assert len(Manifest.read(home.manifest).parts) == 3
    assert home.warehouse.is_symlink()


@pytest.mark.parametrize("remaining", ["earlier copy", "backup"])
def test_files_of_a_lost_commit_are_never_deleted(home, remaining):
    append_bar(home, "A")
    backup = home.manifest.read_bytes()
    append_bar(home, "B")
    files = read_files(home)
    home.warehouse.resolve().with_suffix(".json").write_text("")
    home.manifest.unlink()
    if remaining == "backup":
        shutil.rmtree(home.store / "catalogs")
        home.manifest.write_bytes(backup)
    assert read_symbols(home) == "A"
    assert read_files(home) == files


def test_with_no_manifest_or_copy_nothing_is_deleted(home):
    append_bar(home, "A")
    files = read_files(home)
    shutil.rmtree(home.store / "catalogs")
    home.manifest.unlink()
    home.warehouse.unlink()
    for command in (catalog.ensure_published, catalog.collect_garbage, Snapshot):
        with pytest.raises(WarehouseError, match="Nothing was deleted"):
            command(home)
    assert read_files(home) == files


@pytest.mark.parametrize("committed", ["", "A"])
def test_files_of_an_uncommitted_write_are_collected(home, committed):
    for symbol in committed:
        append_bar(home, symbol)
    with catalog.lock_home(home):
        write_data_file(home, "bars", "files", make_bars([1.0], symbol="X"))
    assert read_symbols(home) == committed
    assert len(read_files(home)) == len(committed)
