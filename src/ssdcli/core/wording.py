"""Pieces of messages."""

import difflib
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    """As in "1 picture" and "2,000 boxes"."""
    ending = "" if number == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{ending}"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(choices), n=1)), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the choice nearest to `word`, or else all of them."""
    choices = list(map(str, choices))
    match = nearest(word, choices)
    return f"Did you mean '{match}'?" if match else f"Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
