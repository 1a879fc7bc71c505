"""Fetches and unpacks an archive so that half of one never passes for the whole."""

import hashlib
import shutil
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from ssdcli.core.errors import SsdError
from ssdcli.core.types import Progress
from ssdcli.core.wording import first_line

CHUNK = 2**20


class Archive(NamedTuple):
    url: str
    md5: str  # may be empty for a zip file, whose members carry their own checksums
    proof: str  # a path in it that is put in place last: if that exists, all the rest does

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]


def install(archive: Archive, root: Path, progress: Progress) -> None:
    """Leaves the archive's content under `root`. A copy that the user put in `root` is used, and kept."""
    root.mkdir(parents=True, exist_ok=True)
    own_copy = (root / archive.name).exists()
    file = root / (archive.name if own_copy else f"{archive.name}.partial")
    if not own_copy:
        _download(archive, file, progress)
    scratch = root / f".{archive.name}.unpacking"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        if archive.md5 and _md5(file) != archive.md5:
            raise tarfile.ReadError("its MD5 checksum is wrong")
        _unpack(file, scratch, archive.name, progress)
        if not (scratch / archive.proof).exists():
            raise tarfile.ReadError(f"it lacks {archive.proof}")
        _move_into(scratch, root, Path(archive.proof).parts)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        if not own_copy:
            file.unlink()
        remedy = "Delete it and run again" if own_copy else "Run again to download it anew"
        raise SsdError(f"{root / archive.name} is damaged: {error}. {remedy}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if not own_copy:
        file.unlink()


def _download(archive: Archive, file: Path, progress: Progress) -> None:
    done = file.stat().st_size if file.exists() else 0
    request = urllib.request.Request(archive.url, headers={"Range": f"bytes={done}-"} if done else {})
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            done = done if response.status == 206 else 0  # a server may ignore the range
            total = done + int(response.headers.get("Content-Length", 0))
            with file.open("ab" if done else "wb") as out:
                while chunk := response.read(CHUNK):
                    done += out.write(chunk)
                    progress(f"Downloading {archive.name} (MiB)", done >> 20, max(total, done) >> 20)
        if done < total:
            raise HTTPException(f"it broke off after {done} of {total} bytes")
    except (OSError, HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code == 416:
            return  # nothing was left to fetch
        raise SsdError(
            f"Cannot download {archive.url}: {first_line(error)}. Run again to go on from there, "
            f"or put the file in {file.parent}, or pass --data-root."
        ) from None


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _unpack(file: Path, folder: Path, name: str, progress: Progress) -> None:
    if name.endswith(".zip"):
        with zipfile.ZipFile(file) as zipped:
            for done, member in enumerate(zipped.infolist(), 1):
                zipped.extract(member, folder)
                progress(f"Unpacking {name}", done, len(zipped.infolist()))
    else:
        with tarfile.open(file) as tar:
            for done, entry in enumerate(tar.getmembers(), 1):
                tar.extract(entry, folder, filter="data")
                progress(f"Unpacking {name}", done, len(tar.getmembers()))


def _move_into(source: Path, target: Path, last: tuple[str, ...]) -> None:
    """Adds what `target` lacks. VOC2007's two archives fill one folder."""
    for item in sorted(source.iterdir(), key=lambda item: (item.name,) == last[:1]):
        if not (target / item.name).exists():
            item.rename(target / item.name)
        elif item.is_dir():
            _move_into(item, target / item.name, last[1:])
