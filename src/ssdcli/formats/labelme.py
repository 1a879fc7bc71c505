"""LabelMe and X-AnyLabeling: a JSON file for each picture."""

import base64
import io
import re
from pathlib import Path
from typing import Any

from PIL import Image

from ssdcli.core.atomic import write_file
from ssdcli.core.errors import SsdError
from ssdcli.core.files import cache_folder, peek, read_json
from ssdcli.core.kinds import Unlabelled
from ssdcli.core.problems import Fault
from ssdcli.formats.folder import DataFolder, with_siblings
from ssdcli.formats.provenance import compute_digest
from ssdcli.formats.records import Box, Labels, Record, flag, id_key, number, read_flags, text
from ssdcli.formats.shapes import Part, ShapeKind, compute_enclosing_box, merge_groups

NAME = "LabelMe JSON"
BACKGROUND_LABEL = "_background_"  # reserved: it erases part of a segmentation mask
SHAPE_KINDS = {
    "rectangle": ShapeKind.RECTANGLE,
    "mask": ShapeKind.RECTANGLE,
    "circle": ShapeKind.CIRCLE,
    "ellipse": ShapeKind.INSCRIBED_ELLIPSE,
    **dict.fromkeys(
        ("polygon", "rotation", "oriented_rectangle", "quadrilateral", "cuboid"), ShapeKind.POLYGON
    ),
    **dict.fromkeys(("point", "points", "line", "linestrip"), ShapeKind.POINTS),
}
KNOWN_FIELDS = {"label", "points", "shape_type", "group_id", "flags", "attributes", "difficult", "mask"}
KNOWN_FIELDS |= {"description", "text", "score", "kie_linking", "locked", "visible", "cuboid3d"}
KNOWN_FIELDS |= {"line_color", "fill_color", "direction"}  # the points already include `direction`


def find(folder: DataFolder) -> list[Path]:
    files = folder.with_suffix(".json")
    return with_siblings(
        (path for path in files if re.search(rb'"imagePath"\s*:|"shapes"\s*:\s*\[', peek(path))), files
    )


def read(files: list[Path], folder: DataFolder) -> Labels:
    labels = Labels(NAME, one_file_a_picture=True, convention=Unlabelled.SKIP)
    labels.read_each(files, lambda path: _read_file(path, labels))
    return labels


def _read_file(path: Path, labels: Labels) -> Record | None:
    document = read_json(path)
    if not isinstance(document, dict) or "shapes" not in document:
        return None
    try:
        parts = [_read_shape(shape, path, labels) for shape in document["shapes"]]
    except (KeyError, TypeError, ValueError, AttributeError, IndexError):
        raise SsdError(f"{path} has a shape without a label or points. Save it again in LabelMe.") from None
    boxes = merge_groups([part for part in parts if part.box.name != BACKGROUND_LABEL], labels, path)
    size_wh = number(document.get("imageWidth")), number(document.get("imageHeight"))
    return Record(path, str(document.get("imagePath") or ""), size_wh, boxes, path.stem)


def extract_embedded_image(path: Path) -> list[Path]:
    """Writes the file's `imageData` to the cache, and returns its path; or nothing if there is none."""
    try:
        content = base64.b64decode(read_json(path).get("imageData") or "")
    except (ValueError, TypeError):
        return []
    image_path = cache_folder() / "embedded" / compute_digest(content) / f"{path.stem}.jpg"
    if content and not image_path.exists():
        write_file(image_path, content)  # the decoder goes by the content, whatever the suffix
    return [image_path] if content else []


def _read_shape(shape: dict[str, Any], path: Path, labels: Labels) -> Part:
    shape_type, name = text(shape.get("shape_type")).strip().lower() or "polygon", text(shape["label"])
    values = [number(value) for x, y in shape["points"] for value in (x, y)]
    kind = SHAPE_KINDS.get(shape_type, ShapeKind.POLYGON)
    if shape_type not in SHAPE_KINDS:
        labels.report(Fault.UNKNOWN_SHAPE, path, f"{name}: shape_type '{shape_type}'")
    labels.report_unknown_fields({key for key, value in shape.items() if value} - KNOWN_FIELDS, path)
    if shape_type == "mask" and shape.get("mask"):
        values = _locate_mask(shape["mask"], values[0], values[1], path)
    elif kind is ShapeKind.RECTANGLE and len(values) > 4:  # X-AnyLabeling stores all 4 corners
        kind = ShapeKind.POLYGON
    difficult, is_ignored = read_flags(shape.get("flags"), shape.get("attributes"))
    box = Box(
        name, *compute_enclosing_box(kind, values), difficult or flag(shape.get("difficult")), is_ignored
    )
    group_id = shape.get("group_id")
    is_rectangle = shape_type in ("rectangle", "rotation", "oriented_rectangle")
    return Part(box, None if group_id in (None, "") else id_key(group_id), is_rectangle)


def _locate_mask(encoded_png: str, left: float, top: float, path: Path) -> list[float]:
    """The corners of the nonzero pixels of a mask whose origin is at `left`, `top`."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded_png)), formats=["PNG"]) as mask:
            x1, y1, x2, y2 = mask.getbbox() or (0, 0, 0, 0)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise SsdError(f"{path} has a mask that is not a base64 PNG. Save it again in LabelMe.") from None
    return [left + x1, top + y1, left + x2, top + y2]
