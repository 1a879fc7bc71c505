"""Paths as other machines wrote them, and the names that tell a split."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

SPLITS = ("train", "val", "test")
_SPELLINGS = {
    "trainval": r"train[-_ +]?val",
    "train": r"train(?:ing)?",
    "test": r"test(?:ing|[-_]dev)?",
    "val": r"val(?:id(?:ation)?)?|dev|eval(?:uation)?",
}
_SPLIT = f"({'|'.join(_SPELLINGS.values())})"
_EXTRA = r"(?:obj|images?|imgs?|labels?|annotations?|data|set|list|files?|ids?|(?:auto)?split)"
_PLAIN_NAME = re.compile(rf"(?:{_EXTRA}[-_ ]?)?{_SPLIT}(?:[-_ ]?(?:\d{{4}}|{_EXTRA}))?", re.IGNORECASE)
_SPLIT_WORD = re.compile(rf"(?<![a-z]){_SPLIT}(?![a-z])", re.IGNORECASE)


def split_name(name: str) -> str:
    """A split's usual name, for any of its spellings."""
    name = name.strip().lower()
    return next((usual for usual, spellings in _SPELLINGS.items() if re.fullmatch(spellings, name)), name)


def plain_split(name: str) -> str | None:
    """The split that a name stands for and says no more of, such as val2017 or train_list."""
    match = _PLAIN_NAME.fullmatch(name)
    return split_name(match[1]) if match else None


def split_word(name: str) -> tuple[str, str] | None:
    """The split that is a word of a name, as in instances_val2017, and the rest of the name."""
    words = list(_SPLIT_WORD.finditer(name))
    return (split_name(words[-1][1]), name[: words[-1].start()] + name[words[-1].end() :]) if words else None


@functools.lru_cache(maxsize=1024)
def folder_split(folders: tuple[str, ...]) -> str | None:
    """The split that the innermost of these folders names."""
    return next((for_training(split) for split in map(plain_split, reversed(folders)) if split), None)


def for_training(split: str) -> str:
    return "train" if split == "trainval" else split


def fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()  # macOS stores accents decomposed


def path_parts(path: str | Path) -> list[str]:
    """A path from any system, as parts that can be compared."""
    parts = re.split(r"[/\\]|\?d=", fold(str(path).strip()))  # Label Studio's paths follow "?d="
    return [part for part in parts if part not in ("", ".", "..")]


def shared_tail(a: Sequence[str], b: Sequence[str]) -> int:
    pairs = list(zip(reversed(a), reversed(b), strict=False))
    return next((count for count, (x, y) in enumerate(pairs) if x != y), len(pairs))


def shared_folders(a: Path, b: Path) -> int:
    return len(set(a.parts[:-1]) & set(b.parts[:-1]))


def is_under(path: Path, folder: Path) -> bool:
    """By their parts alone, which is several times faster than `Path.is_relative_to`."""
    return path.parts[: len(folder.parts)] == folder.parts
