"""Whether the RLE masks that a COCO file marks `iscrowd` are crowds.

COCO stores only crowds as RLE, so CVAT and RectLabel set iscrowd=1 on every mask, even of a single object.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

from ssdcli.core.errors import SsdError
from ssdcli.core.problems import Fault
from ssdcli.formats.records import Labels, id_key

SETTING = "iscrowd_masks"  # the top-level key with which the user decides
MAX_ATYPICAL_FRACTION = 0.02  # of all annotations
MAX_UNREPORTED_FRACTION = 0.1  # about 1% of COCO's annotations are crowds


class MaskKind(Enum):
    INSTANCE = auto()  # iscrowd=0
    CROWD = auto()  # iscrowd=1
    CVAT_CROWD = auto()  # iscrowd=1, with the attributes that CVAT adds


Annotation = tuple[Any, Any, tuple[Any, ...], MaskKind | None]  # image id, category id, Box fields, RLE kind


def are_masks_objects(annotations: Sequence[Annotation], setting: Any, path: Path, labels: Labels) -> bool:
    """Reports the decision, and stops training if the file is ambiguous."""
    if setting not in (None, "objects", "crowds"):
        raise SsdError(f'{path}: {SETTING} must be "objects" or "crowds", got {setting!r}.')
    if setting:
        return bool(setting == "objects")
    kinds = Counter(annotation[3] for annotation in annotations)
    mask_count = kinds[MaskKind.CROWD] + kinds[MaskKind.CVAT_CROWD]
    if not mask_count or kinds[MaskKind.INSTANCE]:  # then the writer does not derive iscrowd from RLE
        return False
    detail = f"{mask_count:,} of {len(annotations):,} annotations"
    if not kinds[MaskKind.CROWD] or mask_count == len(annotations):
        labels.report(Fault.MASKS_ARE_OBJECTS, path, detail)
        return True
    if _count_atypical_crowds(annotations) > MAX_ATYPICAL_FRACTION * len(annotations):
        labels.report(Fault.AMBIGUOUS_MASKS, path, detail)
    elif mask_count > MAX_UNREPORTED_FRACTION * len(annotations):
        labels.report(Fault.MASKS_ARE_CROWDS, path, detail)
    return False


def _count_atypical_crowds(annotations: Sequence[Annotation]) -> int:
    """A typical crowd is the only one of its class in its image, beside single objects of that class."""
    crowd_counts = Counter(
        (id_key(image), id_key(category)) for image, category, _, mask in annotations if mask
    )
    image_ids = {annotation[0] for annotation in annotations if annotation[3]}
    with_objects = {
        (id_key(image), id_key(category))
        for image, category, _, mask in annotations
        if image in image_ids and not mask
    }
    return sum(count for key, count in crowd_counts.items() if count > 1 or key not in with_objects)
