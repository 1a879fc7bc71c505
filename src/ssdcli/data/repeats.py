"""Images that reach a dataset more than once with the same labels."""

from collections.abc import Hashable, Iterable

from ssdcli.core.types import Sample


def drop_repeats(samples: Iterable[Sample]) -> list[Sample]:
    """Drops the samples that an earlier dataset of the mix has too. One dataset's own repeats stay."""
    first_origins: dict[Hashable, int] = {}
    return [x for x in samples if first_origins.setdefault(_get_key(x), x.origin) == x.origin]


def count_repeats(samples: Iterable[Sample]) -> int:
    keys = [_get_key(sample) for sample in samples if sample.digest]
    return len(keys) - len(set(keys))


def _get_key(sample: Sample) -> Hashable:
    """Boxes are rounded to a tenth of a pixel, since formats store them with different precision."""
    boxes = map(tuple, sample.boxes.astype(float).round(1).tolist())
    objects = frozenset(zip(sample.labels.tolist(), boxes, strict=True))
    return (
        sample.digest or sample.path,
        objects,
        None if sample.unlabelled is None else sample.unlabelled.tobytes(),
    )
