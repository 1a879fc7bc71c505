"""Boxes and their captions, drawn on a picture."""

import colorsys
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from ssdcli.core.atomic import write_file
from ssdcli.core.files import peek
from ssdcli.core.images import encode
from ssdcli.core.types import Array

Colour = tuple[int, int, int]
MARK = "Drawn by ssd"  # in the metadata of our drawings, plots and videos
PROTECTED_CAPTIONS = 16  # a caption that one of the best detections' would hide moves down a line
HEADER_BYTES = 1024
FONT = Path(__file__).parent / "font" / "captions.ttf"  # Pillow's own lacks accents, Greek and Cyrillic


def class_colour(label: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb((0.14 + label * 0.618) % 1, 0.7, 1)  # golden steps keep hues apart
    return int(255 * red), int(255 * green), int(255 * blue)


def draw_boxes(
    pixels: Array, boxes: Array, captions: Sequence[str], colours: Sequence[Colour]
) -> Image.Image:
    """A copy of `pixels` with the boxes on it, the first one on top."""
    image = Image.fromarray(pixels)
    canvas = ImageDraw.Draw(image)
    font, line = _font_for(image), max(2, max(image.size) // 350)
    items, occupied = [], list[tuple[float, float, float]]()
    for box, caption, colour in zip(boxes.tolist(), captions, colours, strict=True):
        caption = " ".join(caption.split())  # Pillow cannot measure two lines
        width, height = canvas.textlength(caption, font) + 2 * line, font.size * 1.25
        x, y = max(0, min(box[0], image.width - width)), max(0, box[1] - height)
        for left, top, right in occupied[:PROTECTED_CAPTIONS]:
            if left < x + width and x < right and abs(top - y) < height:
                y = top + height
                break
        occupied.append((x, y, x + width))
        items.append((box, caption, colour, (x, y, x + width, y + height)))
    for box, caption, colour, bounds in reversed(items):
        canvas.rectangle(box, outline=colour, width=line)
        if caption:
            canvas.rectangle(bounds, fill=colour)
            canvas.text((bounds[0] + line, bounds[1]), caption, fill="black", font=font)
    return image


def draw_line(image: Image.Image, line: Sequence[float], forward: str, backward: str) -> None:
    """Draws on `image` itself. An arrow points forward, and each text stands on the side that it is of."""
    canvas, font = ImageDraw.Draw(image), _font_for(image)
    x1, y1, x2, y2 = line
    canvas.line(line, "white", max(2, max(image.size) // 350))
    unit = font.size / math.hypot(x2 - x1, y2 - y1)
    along_x, along_y = (x2 - x1) * unit, (y2 - y1) * unit
    x, y = min(max((x1 + x2) / 2, 0), image.width), min(max((y1 + y2) / 2, 0), image.height)
    corners = [(x - along_x / 2, y - along_y / 2), (x + along_x / 2, y + along_y / 2)]
    canvas.polygon([*corners, (x - along_y * 0.8, y + along_x * 0.8)], "white")
    for text, sign in (forward, 1), (backward, -1):
        text = " ".join(text.split())
        reach = font.getlength(text) / font.size / 2 + 1.2
        place = x - sign * along_y * reach, y + sign * along_x * 1.7
        canvas.text(place, text, "white", font, "mm", stroke_width=2, stroke_fill="black")


def with_legend(image: Image.Image, colours: Mapping[str, Colour]) -> Image.Image:
    """The picture above a strip that names its colours. Unlike captions, that hides no small box."""
    font = _font_for(image)
    gap, row = font.size // 2, round(font.size * 1.7)
    x, y, tags = gap, image.height + gap, []
    for name, colour in colours.items():
        name = " ".join(name.split())
        width = font.getlength(name) + 2 * gap
        if x > gap and x + width > image.width:
            x, y = gap, y + row
        tags.append((x, y, width, name, colour))
        x += width + gap
    page = Image.new("RGB", (image.width, int(y + row)), "white")
    page.paste(image)
    canvas = ImageDraw.Draw(page)
    for x, y, width, name, colour in tags:
        canvas.rectangle((x, y, x + width, y + font.size * 1.3), fill=colour)
        canvas.text((x + gap, y), name, fill="black", font=font)
    return page


def save_drawing(path: Path, image: Image.Image) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", MARK)
    format = "PNG" if path.suffix.lower() == ".png" else "JPEG"
    write_file(path, encode(image, format, comment=MARK, pnginfo=notes))


def is_drawing(path: Path) -> bool:
    return MARK.encode() in peek(path)


def is_drawn_image(path: Path) -> bool:
    """`is_drawing` for a scan of many images: it reads only the header, where JPEG and PNG have our mark."""
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        return False
    try:
        with path.open("rb", buffering=0) as file:
            return MARK.encode() in file.read(HEADER_BYTES)
    except OSError:  # decoding reports it
        return False


def _font_for(image: Image.Image) -> ImageFont.FreeTypeFont:
    return _font(max(11, max(image.size) // 55))


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT, size)
