"""A data set's list of classes, from the names that its files declare and use."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from ssdcli.core.classes import class_key, tidy_name
from ssdcli.core.problems import Fault
from ssdcli.formats.records import IGNORE_LABEL, NO_BOX, Labels


def merge_classes(labels: Labels) -> list[str]:
    """Declared classes in their order, then the others sorted. Spellings of one name become one class.

    The names of keypoints, lines and ignore regions are not classes.
    """
    if not labels.records:
        return []
    uses = Counter(
        box.name for record in labels.records for box in record.boxes if box.x2 or box[1:5] != NO_BOX
    )
    declared = [name for names in labels.class_lists for name in names]
    apart = _declared_apart(labels.class_lists)
    spellings = defaultdict(list)
    for name in dict.fromkeys([*declared, *sorted(uses, key=_numbers_first)]):
        if (key := class_key(name)) and name.strip() != IGNORE_LABEL:
            spellings[key, tidy_name(name) if tidy_name(name) in apart else ""].append(name)
    sources: dict[str, Path] = {}
    for names in spellings.values():
        if len(names) > 1:
            sources = sources or {box.name: x.source for x in reversed(labels.records) for box in x.boxes}
            rare = min(names, key=uses.__getitem__)
            labels.report(Fault.SPELLINGS, sources.get(rare, labels.records[0].source), repr(names)[1:-1])
    return [" ".join(max(names, key=uses.__getitem__).split()) for names in spellings.values()]


def look_alikes(classes: list[str]) -> Iterator[tuple[str, str]]:
    """Pairs that differ in their separators, a plural, or one slip of the finger in a longer word."""
    owners: dict[str, str] = {}
    for name in classes:
        key = class_key(name)
        variants = {re.sub(r"[\W_]", "", key).removesuffix("s")} if len(key) > 2 else set()
        for word in re.finditer(r"[^\W\d_]{5,}", key):  # each with one letter left out
            variants |= {re.sub(r"[\W_]", "", key[:at] + key[at + 1 :]) for at in range(*word.span())}
        if other := next((owners[variant] for variant in sorted(variants) if variant in owners), None):
            yield other, name
        owners |= dict.fromkeys(variants, name)


def _declared_apart(class_lists: list[list[str]]) -> set[str]:
    """Names that would pass for one class, but that one list has side by side, such as K and k in chess."""
    apart = set()
    for names in class_lists:
        distinct = set(map(tidy_name, names))
        counts = Counter(map(class_key, distinct))
        apart |= {name for name in distinct if counts[class_key(name)] > 1}
    return apart


def _numbers_first(name: str) -> tuple[int, str]:
    return (len(name), name) if name.isdecimal() else (99, name.strip().casefold())
