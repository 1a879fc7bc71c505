"""Writes detections as COCO, VOC and YOLO labels, in the forms that CVAT and Label Studio import."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ssdcli.core.files import peek
from ssdcli.formats.provenance import Provenance
from ssdcli.formats.results import MODEL_LABELLED, Entry

CLASS_LIST, DARKNET_CONFIG, IMAGE_LIST = "classes.txt", "obj.data", "prelabels.list"
# Datumaro accepts any subset name. `train` would make our reader ignore split directories and later images.
IMAGE_LIST_LINE = f"prelabels = {IMAGE_LIST}"
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def format_coco(entries: Iterable[Entry], provenance: Provenance) -> str:
    """Each entry's `image` becomes its `file_name`."""
    category_ids = {name: index for index, name in enumerate(provenance.classes, 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, entry in enumerate(entries, 1):
        size = dict(zip(("width", "height"), entry.size_wh, strict=True))
        images.append({"id": image_id, "file_name": entry.image, **size, "digest": entry.digest})
        for label, score, (x1, y1, x2, y2), _ in entry.as_labels:
            width, height = round(x2 - x1, 2), round(y2 - y1, 2)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[label],
                    "bbox": [x1, y1, width, height],
                    "area": width * height,
                    "segmentation": [],  # Datumaro requires the key, and imports a box only if it is empty
                    "iscrowd": 0,
                    "score": score,
                }
            )
    return json.dumps(
        {
            "info": {"description": MODEL_LABELLED, "provenance": provenance.as_json()},
            "licenses": [],
            "images": images,
            "annotations": annotations,
            "categories": [{"id": index, "name": name} for name, index in category_ids.items()],
        }
    )


def read_coco_provenance(path: Path) -> Provenance | None:
    """Parses only the record, since the file may be large. None if it is absent or unreadable."""
    text = peek(path).decode(errors="replace")
    if not (match := re.search(r'"provenance":\s*', text)):
        return None
    try:
        return Provenance.from_json(json.JSONDecoder().raw_decode(text, match.end())[0])
    except (KeyError, TypeError, ValueError):
        return None


def format_voc(entry: Entry) -> str:
    def add_element(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    add_element(root, "filename").text = Path(entry.image).name
    add_element(root, "source", annotation=MODEL_LABELLED)
    add_element(root, "size", width=entry.size_wh[0], height=entry.size_wh[1], depth=3)
    for label, _, (x1, y1, x2, y2), _ in entry.as_labels:
        item = add_element(root, "object", name=label, difficult=0)
        add_element(item, "bndbox", xmin=round(x1 + 1, 2), ymin=round(y1 + 1, 2), xmax=x2, ymax=y2)
    ElementTree.indent(root)
    return _INVALID_XML_CHARACTERS.sub("\ufffd", ElementTree.tostring(root, "unicode")) + "\n"


def format_yolo(entry: Entry, class_indices: Mapping[str, int]) -> str:
    """Omits the detections whose class is not in `class_indices`."""
    rows, (width, height) = [], entry.size_wh
    for label, _, (x1, y1, x2, y2), _ in entry.as_labels:
        if label in class_indices:
            values = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
            rows.append(f"{class_indices[label]} {' '.join(f'{value:.6f}' for value in values)}\n")
    return "".join(rows)


def format_yolo_settings(classes: Sequence[str]) -> dict[str, str]:
    """By file name. labelImg and Label Studio read the class list; CVAT starts from obj.data."""
    return {
        CLASS_LIST: "".join(f"{' '.join(name.split())}\n" for name in classes),
        DARKNET_CONFIG: f"classes = {len(classes)}\nnames = {CLASS_LIST}\n{IMAGE_LIST_LINE}\n",
    }


def format_image_list(images: Iterable[str]) -> str:
    """Datumaro removes one leading "data/" from each line, so a directory of that name needs the prefix."""
    return "".join(f"data/{image}\n" for image in sorted(images))
