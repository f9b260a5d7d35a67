"""Finds the input files under a path, and extracts their tables as UTF-8 text."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

import fastexcel
import polars as pl
from charset_normalizer import from_bytes

from warehouse.errors import WarehouseError
from warehouse.readers.vocabulary import ROLES

MAX_FILE_BYTES = 2**30
MAX_PARQUET_ROWS = 20_000_000
MAX_ARCHIVE_BYTES = 50 * 2**30
MAX_ARCHIVE_FILES = 200_000

# What the libraries raise for a corrupt, locked or encrypted file.
READ_ERRORS = (
    *(OSError, EOFError, RuntimeError, UnicodeError, zipfile.BadZipFile, zlib.error),
    *(fastexcel.FastExcelError, pl.exceptions.PolarsError),
)

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "gb18030", "cp949", "cp932", "cp950", "cp1252"]
_SUFFIX = re.compile(r"\.(csv|tsv|txt|prn|asc|parquet|pq|xls[xm]?)(\.gz)?$", re.I)
_DOCUMENTATION_NAME = re.compile(r"(read_?me|licen[cs]e|notes|changelog)\b|dat_.*\.txt$", re.I)
_HIDDEN_NAME = re.compile(r"\.|~\$|__MACOSX$")


@dataclass(frozen=True)
class InputFile:
    name: str  # the name in messages and in `quarantine`
    stem: str
    directories: tuple[str, ...]  # the imported directory or archive, then its subdirectories
    size: int
    read: Callable[[], bytes]

    @property
    def asset_class(self) -> str | None:
        return self.directories[-1] if self.directories[1:] else None


class FileFinder:
    """Lists price files. Reports other files to `on_skip`, and unreadable ones to `on_error`."""

    def __init__(
        self, on_skip: Callable[[str], None], on_error: Callable[[str, Exception], None]
    ) -> None:
        self.on_skip = on_skip
        self.on_error = on_error
        self._open_archive = lru_cache(maxsize=16)(
            zipfile.ZipFile
        )  # a directory may hold thousands

    def find_files(self, path: Path) -> Iterator[InputFile]:
        if not path.is_dir():
            yield from self._expand_file(path, ())
            return
        root_name = path.resolve().name
        for file in sorted(path.rglob("*"), key=str):
            parts = file.parts[len(path.parts) :]
            if not file.is_dir() and self._is_price_file(parts, str(file), allow_archives=True):
                yield from self._expand_file(file, (root_name, *parts[:-1]))

    def _is_price_file(self, parts: tuple[str, ...], name: str, *, allow_archives: bool) -> bool:
        if any(map(_HIDDEN_NAME.match, parts)):
            return False
        readable = _SUFFIX.search(name) or (allow_archives and name.lower().endswith(".zip"))
        if not readable or _DOCUMENTATION_NAME.match(parts[-1]):
            self.on_skip(name)
            return False
        return True

    def _expand_file(self, path: Path, directories: tuple[str, ...]) -> Iterator[InputFile]:
        try:
            if path.suffix.lower() == ".zip":
                yield from self._list_members(path, directories or (path.stem,))
            else:
                yield _make_input_file(str(path), directories, path.stat().st_size, path.read_bytes)
        except (WarehouseError, *READ_ERRORS) as error:
            self.on_error(str(path), error)

    def _list_members(self, path: Path, directories: tuple[str, ...]) -> Iterator[InputFile]:
        members = [member for member in self._open_archive(path).infolist() if not member.is_dir()]
        if len(members) > MAX_ARCHIVE_FILES:
            raise WarehouseError(f"It holds over {MAX_ARCHIVE_FILES:,} files. Split it.")
        _check_size(sum(member.file_size for member in members), MAX_ARCHIVE_BYTES)
        for member in members:
            parts, name = PurePosixPath(member.filename).parts, f"{path}/{member.filename}"
            if self._is_price_file(parts, name, allow_archives=False):
                read = partial(self._read_member, path, member)
                yield _make_input_file(name, (*directories, *parts[:-1]), member.file_size, read)

    def _read_member(self, path: Path, member: zipfile.ZipInfo) -> bytes:
        return self._open_archive(path).read(member)


def _make_input_file(
    name: str, directories: tuple[str, ...], size: int, read: Callable[[], bytes]
) -> InputFile:
    name = name.encode(errors="replace").decode()
    return InputFile(name, _SUFFIX.sub("", name.rpartition("/")[2]), directories, size, read)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise WarehouseError(f"Its size exceeds the limit of {max_bytes / 2**30:g} GiB. Split it.")


def read_content(file: InputFile) -> bytes:
    _check_size(file.size, MAX_FILE_BYTES)
    content = file.read()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
        _check_size(len(content), MAX_FILE_BYTES)
    return content


def extract_tables(content: bytes, encoding: str | None) -> dict[str, bytes]:
    """Delimited UTF-8 text, by sheet name. Only a workbook has names, or more than one table."""
    if content.startswith(b"PAR1"):
        return {"": _convert_parquet_to_csv(content)}
    if content.startswith(b"PK\x03\x04"):
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        _check_size(sum(member.file_size for member in members), MAX_FILE_BYTES)
    elif not content.startswith(b"\xd0\xcf\x11\xe0"):
        return {"": _convert_to_utf8(content, encoding)}
    workbook = fastexcel.read_excel(content)
    sheets = (
        workbook.load_sheet(n, header_row=None, dtypes="string") for n in workbook.sheet_names
    )
    return {
        s.name: s.to_polars().write_csv(include_header=False).encode() for s in sheets if s.height
    }


def _convert_parquet_to_csv(content: bytes) -> bytes:
    rows = pl.scan_parquet(content)
    if rows.select(pl.len()).collect().item() > MAX_PARQUET_ROWS:
        raise WarehouseError(f"It holds over {MAX_PARQUET_ROWS:,} rows. Split it.")
    return rows.select(~pl.selectors.nested()).collect().write_csv().encode()


def _convert_to_utf8(content: bytes, encoding: str | None) -> bytes:
    if content.isascii() and not encoding:
        return content
    candidates = from_bytes(
        content, cp_isolation=[encoding] if encoding else _ENCODINGS, threshold=1
    )
    if not candidates:
        raise WarehouseError("It is not text in a known encoding. If it is text, give --encoding.")
    # A table has too few words for language detection, but only one decoding has known headers.
    best = max(
        candidates,
        key=lambda candidate: (_count_known_headers(str(candidate)), candidate.encoding == "utf_8"),
    )
    return str(best).lstrip("\ufeff").encode()


def _count_known_headers(text: str) -> int:
    return sum(word in ROLES for word in re.findall(r"\w+", text[:4000].lower()))
