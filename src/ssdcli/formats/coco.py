"""COCO JSON: one file for each split, as COCO, Roboflow, CVAT and Label Studio write it; and COCO results."""

import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ssdcli.core.boxes import to_xywh
from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek, read_json
from ssdcli.core.kinds import Metric
from ssdcli.core.problems import Fault
from ssdcli.core.types import Sample
from ssdcli.formats.coco_crowds import SETTING, MaskKind, are_masks_objects
from ssdcli.formats.folder import DataFolder
from ssdcli.formats.records import Box, Corners, Labels, Record, flag, id_key, number, read_flags, text
from ssdcli.formats.results import MODEL_LABELLED, Found, Row
from ssdcli.formats.shapes import ShapeKind, compute_enclosing_box, parse_degrees

NAME = "COCO JSON"
OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
KNOWN_FIELDS = {"id", "image_id", "category_id", "bbox", "segmentation", "area", "iscrowd", "ignore"}
KNOWN_FIELDS |= {"attributes", "difficult", "score", "keypoints", "num_keypoints"}
RESULTS_START = "[ \n"  # the space tells our result files from other programs'


def find(folder: DataFolder) -> list[Path]:
    files = [path for path in folder.with_suffix(".json") if _looks_like_coco(peek(path))]
    return [path for path in files if not path.name.startswith(OTHER_TASKS)] or files


def _looks_like_coco(ends: bytes) -> bool:
    """Categories alone are not enough: Label Studio's YOLO export has those in its notes.json."""
    lists = set(re.findall(rb'"(images|categories|annotations)"\s*:\s*\[\s*[{\]]', ends))
    has_boxes = b"annotations" in lists or b'"image_id"' in ends
    return b"images" in lists or (b"categories" in lists and has_boxes)


def read(files: list[Path], folder: DataFolder) -> Labels:
    labels = Labels(NAME, metric=Metric.COCO)
    for path in files:
        unknown_fields: set[str] = set()
        document = read_json(path, object_hook=functools.partial(_condense, unknown_fields))
        labels.report_unknown_fields(unknown_fields, path)
        try:
            _read_document(document, path, folder.split_of(path, by_name=True), labels)
        except KeyError as error:
            raise SsdError(
                f"{path} is not whole COCO JSON: an entry lacks {error}. Export it again."
            ) from None
        except (TypeError, AttributeError) as error:
            raise SsdError(f"{path} is not laid out as COCO JSON ({error}). Export it again.") from None
    return labels


def _condense(unknown_fields: set[str], entry: dict[str, Any]) -> Any:
    """Turns each annotation into a tuple as it is parsed. Kept whole, with outlines, they fill gigabytes."""
    if "category_id" not in entry or "image_id" not in entry:
        return entry
    if not KNOWN_FIELDS.issuperset(entry):
        unknown_fields.update(key for key in entry.keys() - KNOWN_FIELDS if entry[key] or key == "bbox_mode")
    difficult, ignored, mask = flag(entry.get("difficult")), flag(entry.get("ignore")), None
    attributes = entry.get("attributes")
    if isinstance(attributes, dict):
        is_difficult, is_ignored = read_flags(attributes)
        difficult, ignored = difficult or is_difficult, ignored or is_ignored
    else:
        attributes = {}
    crowd = flag(entry.get("iscrowd"))
    if isinstance(entry.get("segmentation"), dict) and not ignored:
        crowd_kind = MaskKind.CVAT_CROWD if "occluded" in attributes else MaskKind.CROWD
        mask = crowd_kind if crowd else MaskKind.INSTANCE
    corners = _read_geometry(entry, attributes.get("rotation"), unknown_fields)
    fields = *corners, difficult, crowd or ignored, number(entry.get("area", math.nan))
    return entry["image_id"], entry["category_id"], fields, mask


def _read_geometry(entry: dict[str, Any], degrees: Any, unknown_fields: set[str]) -> Corners:
    """From `bbox`, or from `segmentation` if `bbox` is missing or empty."""
    bbox, outline = entry.get("bbox"), entry.get("segmentation")
    bbox = bbox if isinstance(bbox, list) else []
    if len(bbox) == 4 and (any(bbox) or not outline):
        x, y, w, h = bbox
        if not type(x) is type(y) is type(w) is type(h) is float:
            x, y, w, h = map(number, bbox)
        if not degrees or isinstance(outline, dict):  # a mask's bbox already includes its rotation
            return x, y, x + w, y + h
        return compute_enclosing_box(ShapeKind.RECTANGLE, (x, y, x + w, y + h), parse_degrees(degrees))
    if len(bbox) not in (0, 4, 8):  # tools disagree on the origin and the angle's unit in 5 values
        unknown_fields.add(f"bbox with {len(bbox)} values")
    if isinstance(outline, dict):
        return compute_enclosing_box(ShapeKind.RLE_MASK, (outline.get("size"), outline.get("counts")))
    parts = outline if isinstance(outline, list) and outline else bbox if len(bbox) == 8 else []
    values = [number(value) for part in parts for value in (part if isinstance(part, list) else [part])]
    return compute_enclosing_box(ShapeKind.POLYGON, values)


def _read_document(document: dict[str, Any], path: Path, splits: list[str], labels: Labels) -> None:
    categories, annotations = document["categories"], document.get("annotations") or []
    names = {id_key(category["id"]): text(category["name"]) for category in categories}
    if len(names) < len({(id_key(category["id"]), str(category["name"])) for category in categories}):
        labels.report(Fault.SHARED_CATEGORY_ID, path)
    if MODEL_LABELLED in str(document.get("info")):
        labels.report(Fault.MODEL_LABELLED, path)
    records: dict[str, Record] = {}
    for image in document["images"]:
        name = str(image.get("file_name") or image.get("coco_url") or "")
        size_wh = number(image.get("width")), number(image.get("height"))
        record = Record(path, name, size_wh, [], image["id"], splits)
        if records.setdefault(id_key(image["id"]), record).picture != name:
            labels.report(Fault.SHARED_PICTURE_ID, path, f"id {image['id']}")

    used, key_of = set(), functools.cache(id_key)  # this loop runs a million times
    if not all(isinstance(entry, tuple) for entry in annotations):
        raise KeyError("image_id or category_id")
    masks_are_objects = are_masks_objects(annotations, document.get(SETTING), path, labels)
    for entry in annotations:
        image, category = key_of(entry[0]), key_of(entry[1])
        if image not in records:
            labels.report(Fault.BOX_OF_NO_PICTURE, path, f"image_id {image}")
        elif category not in names:
            labels.report(Fault.UNKNOWN_CLASS, path, f"id {category}")
        else:
            used.add(category)
            box = tuple.__new__(Box, (names[category], *entry[2]))  # Box() is slower
            records[image].boxes.append(box._replace(crowd=False) if entry[3] and masks_are_objects else box)

    # Roboflow lists the classes' parent as a category. Label Studio's id 0 is real, so ids tell nothing.
    parents = {
        entry.get("supercategory") for entry in categories if entry.get("supercategory") != entry["name"]
    }
    names = {key: name for key, name in names.items() if key in used or name not in parents}
    labels.category_ids["".join(splits)] = names
    labels.class_lists.append(list(names.values()))
    labels.records += records.values()


def result_file(
    samples: Sequence[Sample], detections: Sequence[Detections], label_of: Mapping[str, int]
) -> str:
    """`label_of` maps category ids to labels."""
    ids = {label: int(key) if key.isdecimal() else key for key, label in label_of.items()}
    rows = []
    for sample, found in zip(samples, detections, strict=True):
        boxes, scores = to_xywh(found.boxes.astype(float)).round(3).tolist(), found.scores.round(7).tolist()
        rows += [
            {"image_id": sample.id, "category_id": ids[label], "bbox": box, "score": score}
            for box, score, label in zip(boxes, scores, found.labels.tolist(), strict=True)
            if label in ids
        ]
    return RESULTS_START + json.dumps(rows)[1:]


def is_result(path: Path) -> bool:
    return peek(path).startswith((f'{RESULTS_START}{{"image_id": '.encode(), f"{RESULTS_START}]".encode()))


def row_from_json(item: dict[str, Any], names: Mapping[str, str]) -> Row:
    """`names` maps category ids to classes."""
    x, y, w, h = map(float, item["bbox"])
    name = names.get(id_key(item["category_id"]), f"category {item['category_id']}")
    return Row(id_key(item["image_id"]), Found(name, float(item["score"]), [x, y, x + w, y + h]))
