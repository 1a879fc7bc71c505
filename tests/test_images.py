import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from builders import blotches, contents, load, photo, voc_xml, write
from PIL import Image, ImageDraw

from ssdcli import Detector
from ssdcli.core import images
from ssdcli.core.boxes import pairwise_iou
from ssdcli.core.images import PictureError, read_picture
from ssdcli.core.resizing import resize


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_on_unrotated_pixels_turn_with_the_picture(orientation):
    image = Image.new("RGB", (120, 80))
    ImageDraw.Draw(image).rectangle((10, 20, 39, 34), fill="white")
    Path("data").mkdir()
    image.save("data/a.jpg", exif=oriented(orientation))
    ys, xs = np.nonzero(read_picture(Path("data/a.jpg")).pixels[..., 0] > 127)
    upright = ("dog", xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)
    for box, size in (("dog", 10, 20, 40, 35), (120, 80)), (upright, (80, 120)):
        write("data/a.xml", voc_xml([box], size=size))
        assert contents(load("data")) == {"a.jpg": [upright]}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_a_large_photo_is_reduced_upright_and_keeps_its_size(suffix):
    path = photo(f"a.{suffix}", (1001, 603), exif=oriented(6))
    whole, reduced = read_picture(path), read_picture(path, (64, 64))
    assert whole.size_wh == reduced.size_wh == (603, 1001)
    assert reduced.pixels.shape == (251, 151, 3)
    assert np.abs(resize(whole.pixels, (64, 64)).astype(int) - resize(reduced.pixels, (64, 64))).mean() < 2


def test_sixteen_bits_and_alpha():
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save("deep.png")
    assert read_picture(Path("deep.png")).pixels[0, :, 0].tolist() == [0, 100, 255]
    Image.fromarray(np.array([[[255, 0, 0, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8)).save("alpha.png")
    assert read_picture(Path("alpha.png")).pixels.tolist() == [[[255] * 3, [127] * 3, [1, 2, 3]]]


def test_our_resize_is_pillows_extent_transform():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (333, 500, 3), np.uint8))
    theirs = image.transform((300, 300), Image.Transform.EXTENT, (0, 0, 500, 333), Image.Resampling.BILINEAR)
    assert np.abs(resize(np.asarray(image), (300, 300)).astype(int) - theirs).max() <= 2


def test_heic(monkeypatch):
    pillow_heif.from_pillow(blotches(0)).save("phone.HEIC", quality=95)
    assert np.abs(read_picture(Path("phone.HEIC")).pixels.astype(int) - blotches(0)).mean() < 4
    monkeypatch.setattr(images, "_has_heic_decoder", bool)
    with pytest.raises(PictureError, match="'heic' extra"):
        read_picture(Path("phone.HEIC"))


@pytest.mark.parametrize("input_wh", [None, (16, 16)])
def test_half_a_jpeg_is_refused(input_wh):
    content = photo("снимок.jpg", (600, 400)).read_bytes()
    assert read_picture(Path("снимок.jpg"), input_wh).size_wh == (600, 400)
    with pytest.raises(PictureError, match="truncated"):
        read_picture(write("half.jpg", content[: len(content) // 2]), input_wh)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_before_decoding(side, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", images.MAX_PIXELS)  # as the command sets it
    small = io.BytesIO()
    Image.new("L", (1, 1)).save(small, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + small.getvalue()[24:29]
    content = small.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + small.getvalue()[33:]
    with pytest.raises(PictureError, match="250 million pixels"):
        read_picture(write("huge.png", content))


@pytest.mark.real_data
def test_every_mode_decodes_by_the_rules(real):
    paths = [path for path in (real / "pictures/modes").iterdir() if images.is_picture(path)]
    decoded = {path.name: read_picture(path).pixels for path in paths}
    assert len(decoded) == 22
    for path in paths:
        pixels, image = decoded[path.name], Image.open(path)
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)
        if image.mode.startswith("I") and not image.has_transparency_data:
            np.testing.assert_array_equal(pixels[..., 0], np.round(np.asarray(image) / 257))
        elif image.has_transparency_data and not image.mode.startswith("I"):
            assert (pixels[np.asarray(image.convert("RGBA"))[..., 3] == 0] == 255).all()
    for a, b in (
        ("hopper.png", "hopper_orientation_6.jpg"),
        ("pil_sample_cmyk.jpg", "tiff_strip_cmyk_jpeg.tif"),
    ):
        assert np.abs(decoded[a].astype(int) - decoded[b]).mean() < 12


@pytest.mark.real_data
def test_eight_orientations_give_the_same_detections(real):
    detector = Detector.load("builtin")
    first, *others = (detector(path, threshold=0.1) for path in sorted((real / "pictures/exif").iterdir()))
    first = first[first.scores > 0.3]
    assert len(first) and len(others) == 7
    for other in others:
        overlaps = pairwise_iou(first.boxes, other.boxes) * (first.labels[:, None] == other.labels)
        assert overlaps.max(axis=1).min() > 0.85
        np.testing.assert_allclose(other.scores[overlaps.argmax(axis=1)], first.scores, atol=0.1)


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"keep_rgb": True}]
)
@pytest.mark.parametrize("stray", [b"", b"\0\0\0"])
def test_the_fast_jpeg_path_gives_pillows_pixels(options, stray, capfd):
    noise = np.random.default_rng(0).integers(0, 256, (37, 51, 3), np.uint8)
    Image.fromarray(noise).save("a.jpg", **options)
    path = Path("a.jpg")
    path.write_bytes(path.read_bytes().replace(b"\xff\xda", stray + b"\xff\xda", 1))
    np.testing.assert_array_equal(read_picture(path).pixels, np.asarray(Image.open(path)))
    assert not capfd.readouterr().err
