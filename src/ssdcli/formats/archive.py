"""Extracts a ZIP export to the cache, once for each content."""

import hashlib
import lzma
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from ssdcli.core.errors import LimitError, SsdError
from ssdcli.core.files import cache_folder
from ssdcli.core.wording import first_line

MAX_MEMBER_COUNT = 1_000_000
MAX_EXTRACTED_BYTES = 2**36
MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 2**30  # label files alone can exceed the ratio


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def extract_archive(path: Path) -> Path:
    """Returns the directory that has the archive's content."""
    try:
        with zipfile.ZipFile(path) as archive:
            listing = [(member.filename, member.CRC, member.file_size) for member in archive.infolist()]
            digest = hashlib.sha256(repr(listing).encode()).hexdigest()[:16]
            directory = cache_folder() / "archives" / digest / "content"
            if not directory.is_dir():
                directory.parent.mkdir(parents=True, exist_ok=True)
                _check_members(archive.infolist(), path, shutil.disk_usage(directory.parent).free)
                _extract_atomically(archive, directory)
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        NotImplementedError,
        ValueError,
    ) as error:
        raise SsdError(
            f"{path} cannot be read as a ZIP archive: {first_line(error)}. "
            "Download it again, or extract it and pass the directory."
        ) from None
    return directory


def _check_members(members: list[zipfile.ZipInfo], path: Path, free_bytes: int) -> None:
    """`zipfile` reads no more than a member's declared size, so the declared sizes bound the output."""
    remedy = "Extract it and pass the directory."
    byte_count = sum(member.file_size for member in members)
    ratio_limit = max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    if len(members) > MAX_MEMBER_COUNT:
        raise LimitError(f"{path} has {len(members):,} members; the limit is {MAX_MEMBER_COUNT:,}. {remedy}")
    if byte_count > (max_bytes := min(MAX_EXTRACTED_BYTES, ratio_limit)):
        raise LimitError(
            f"{path} extracts to {byte_count >> 20:,} MiB; its limit is {max_bytes >> 20:,} MiB. {remedy}"
        )
    if byte_count > free_bytes:
        raise LimitError(
            f"{path} extracts to {byte_count >> 20:,} MiB, but {cache_folder()} has {free_bytes >> 20:,} MiB "
            "free. Set XDG_CACHE_HOME to a directory on a larger disk."
        )
    for member in members:
        name = PureWindowsPath(member.filename)  # it accepts both separators
        if name.anchor or ".." in name.parts:
            raise LimitError(
                f"{path}: the member '{member.filename}' is outside the archive. Export it again."
            )
        if member.flag_bits & 1:
            raise SsdError(f"{path} is encrypted. {remedy}")


def _extract_atomically(archive: zipfile.ZipFile, directory: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".extracting-", dir=directory.parent) as temporary_directory:
        content = Path(temporary_directory, directory.name)
        content.mkdir()
        for member in archive.infolist():
            member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
            archive.extract(member, content)
        try:
            content.rename(directory)
        except OSError:
            if not directory.is_dir():  # otherwise another process finished first
                raise
