"""Writes a file whole or not at all."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ssdcli.core.errors import SsdError

PARTIAL = re.compile(r"\..+\.\d+\.partial")
LOCK_WAITS = (0.1, 0.2, 0.5, 1, 2, 4) if os.name == "nt" else ()  # virus scanners hold a new file briefly
Signature = tuple[int, int, int] | None  # a file's inode, size and modification time; None if it is absent

# By resolved path: the signature that the output guard accepted, and its test of any other content.
_claims: dict[Path, tuple[Signature, Callable[[Path], bool]]] = {}


def register_claim(resolved_path: Path, is_replaceable: Callable[[Path], bool]) -> None:
    """Makes `atomic` call `is_replaceable` if the file has changed by the time that it would be replaced."""
    _claims[resolved_path] = _read_signature(resolved_path), is_replaceable


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    try:
        if is_stream(path):
            with path.open("wb") as stream:
                yield stream
            return
        with _stage_file(path, _publish) as file:
            yield file
    except OSError as error:
        raise cannot_write(path, error) from None


def write_file(path: Path, content: str | bytes) -> None:
    with atomic(path) as file:
        file.write(encode_text(content) if isinstance(content, str) else content)


def create_file(path: Path, content: bytes) -> bool:
    """Like `write_file`, but never replaces a file. Returns whether `path` was created."""
    outcomes: list[bool] = []
    try:
        with _stage_file(path, lambda *paths: outcomes.append(_link_exclusively(*paths))) as file:
            file.write(content)
    except OSError as error:
        raise cannot_write(path, error) from None
    return outcomes[0]


def encode_text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null."""
    return path.exists() and not path.is_file() and not path.is_dir()


def cannot_write(path: Path, error: OSError) -> SsdError:
    return SsdError(f"Cannot write {path}: {error.strerror or error}. Check the path and the free space.")


def remove_partials(folder: Path, names: set[str] | None = None) -> None:
    """Removes what a killed process left of these files, or of any."""
    starts = tuple(f".{name[:50]}." for name in names) if names else (".",)
    for path in folder.glob(".*.partial"):
        if PARTIAL.fullmatch(path.name) and path.name.startswith(starts):
            with suppress(OSError):
                path.unlink()


@contextmanager
def _stage_file(path: Path, publish: Callable[[Path, Path], None]) -> Iterator[IO[bytes]]:
    """Calls `publish` with the complete partial file and the resolved `path`."""
    target = path.resolve()  # a link stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:50]}.{os.getpid()}.partial")
    try:
        with _new_file(partial) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        publish(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _publish(partial: Path, target: Path) -> None:
    """If another program has saved a claimed `target` meanwhile, both files are kept."""
    if target not in _claims:
        _replace(partial, target)
        return
    signature, is_replaceable = _claims[target]
    if not _link_exclusively(partial, target):
        if _read_signature(target) != signature and not is_replaceable(target):
            paths = (target.with_stem(f"{target.stem}.conflict-{index}") for index in itertools.count(1))
            fallback = next(path for path in paths if _link_exclusively(partial, path))
            raise SsdError(
                f"Another program saved {target} while ssd was running, so it was not overwritten. "
                f"The output is in {fallback}."
            )
        _replace(partial, target)
    register_claim(target, is_replaceable)


def _link_exclusively(partial: Path, target: Path) -> bool:
    """Gives `partial` the name `target`, unless that exists. A hard link does both in one system call."""
    try:
        os.link(partial, target)
    except FileExistsError:
        return False
    except OSError:  # FAT and some network file systems have no hard links
        if target.exists():
            return False
        _replace(partial, target)
    return True


def _read_signature(path: Path) -> Signature:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    """On Linux it has no name until it is whole, so that not even a kill leaves it lying."""
    nameless = None
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # not every file system can
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with path.open("wb") if nameless is None else os.fdopen(nameless, "wb") as file:
        yield file
        if nameless is not None:
            path.unlink(missing_ok=True)
            # With a descriptor, Python calls linkat, which follows the link in /proc.
            os.link(f"/proc/self/fd/{nameless}", path, src_dir_fd=nameless, follow_symlinks=True)


def _replace(partial: Path, target: Path) -> None:
    for seconds in LOCK_WAITS:
        with suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(seconds)
    partial.replace(target)
