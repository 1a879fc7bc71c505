"""The paper's augmentation as an Albumentations pipeline. No other module imports that library."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from ssdcli.config.schema import AugmentConfig
from ssdcli.core import boxes as geometry
from ssdcli.core.borrowed import environment
from ssdcli.core.resizing import resize
from ssdcli.core.types import Array
from ssdcli.training.color import ColorLimits
from ssdcli.training.mosaic import MIN_SIDE

with environment(NO_ALBUMENTATIONS_UPDATE="1"):  # or importing it asks the network for news
    import albumentations as A

Labelled = tuple[Array, Array]  # pixels, and (n, 5) rows: a box in fractions of the picture, then its label
WHOLE, ANY = None, 0.0
SAMPLERS = (WHOLE, 0.1, 0.3, 0.5, 0.7, 0.9, ANY)  # the IoU that one object must reach with the patch
TRIES = 50


def zoom_out(rng: np.random.Generator, max_ratio: float) -> Array:
    """Half the time a canvas around the picture, else the picture. In fractions of the picture."""
    ratio = rng.uniform(1, max_ratio) if rng.random() < 0.5 else 1.0
    corner = -rng.random(2) * (ratio - 1)
    return np.concatenate([corner, corner + ratio])


def sample_patch(
    rng: np.random.Generator, canvas: Array, boxes: Array, min_iou: float, min_side: float
) -> Array | None:
    """The first of 50 random patches of `canvas` that has `min_iou` with an object, if one does."""
    scale = rng.uniform(min_side, 1, TRIES)
    root = np.sqrt(rng.uniform(0.5, 2, TRIES).clip(scale**2, scale**-2))  # the clip keeps it on the canvas
    extent = canvas[2:] - canvas[:2]
    sides = np.stack([scale * root, scale / root], axis=1) * extent
    corner = canvas[:2] + rng.random((TRIES, 2)) * (extent - sides)
    patches = np.concatenate([corner, corner + sides], axis=1)
    fits = geometry.pairwise_iou(boxes, patches).max(axis=0, initial=0) >= min_iou
    return patches[fits.argmax()] if fits.any() else None


def choose_window(rng: np.random.Generator, boxes: Array, config: AugmentConfig) -> Array:
    """Zoom-out and patch as one window, in fractions of the picture. It may reach outside it."""
    canvas = zoom_out(rng, config.zoom_out)
    # The first sampler to succeed, in random order, is a fair choice among those that would succeed.
    for index in rng.permutation(len(SAMPLERS)) if config.patch else ():
        min_iou = SAMPLERS[index]
        if min_iou is WHOLE:
            break
        if (patch := sample_patch(rng, canvas, boxes, min_iou, config.min_patch)) is not None:
            return patch
    return canvas


class Window(A.DualTransform):
    """Cuts a window and stretches it to the input. Only visible pixels are touched: no canvas is made."""

    def __init__(
        self,
        config: AugmentConfig,
        size_wh: tuple[int, int],
        fill: tuple[float, ...],
        keep_proportions: bool = False,
    ) -> None:
        super().__init__(p=1)
        self.config, self.size_wh, self.keep_proportions = config, size_wh, keep_proportions
        self.blank = np.full((size_wh[1], size_wh[0], 3), np.round(fill), np.uint8)

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        window = choose_window(self.random_generator, data["bboxes"][:, :4], self.config)
        scale = geometry.corners(params["shape"][1::-1])
        pixels = window * scale
        if self.keep_proportions:  # it grows to the right or downward, into the input's shape
            pixels[2:] = pixels[:2] + ((pixels[2:] - pixels[:2]) / self.size_wh).max() * np.array(
                self.size_wh
            )
        pixels = pixels.round()  # whole pixels, so that boxes and picture agree
        pixels[2:] = np.maximum(pixels[2:], pixels[:2] + 1)
        return {"pixels": pixels, "window": pixels / scale}

    def apply(self, img: Array, pixels: Array, **params: Any) -> Array:
        visible = pixels.clip(0, geometry.corners((img.shape[1], img.shape[0])))
        zoom = self.size_wh / (pixels[2:] - pixels[:2])
        x1, y1, x2, y2 = visible.astype(int)
        left, top, right, bottom = ((visible.reshape(2, 2) - pixels[:2]) * zoom).round().astype(int).flat
        if (right - left, bottom - top) == self.size_wh:
            return resize(img[y1:y2, x1:x2], self.size_wh)
        out = self.blank.copy()
        if right > left and bottom > top:
            out[top:bottom, left:right] = resize(img[y1:y2, x1:x2], (right - left, bottom - top))
        return out

    def apply_to_bboxes(self, bboxes: Array, window: Array, **params: Any) -> Array:
        boxes, inside = geometry.crop(bboxes[:, :4], window)
        boxes = (boxes / (window[2:] - window[:2])[[0, 1, 0, 1]]).clip(0, 1)
        inside &= (boxes[:, 2:] - boxes[:, :2] > MIN_SIDE).all(axis=1)
        return np.concatenate([boxes, bboxes[:, 4:]], axis=1)[inside].astype(np.float32)


class ColourJitter(A.ColorJitter):
    def apply(self, img: Array, *args: Any, **params: Any) -> Array:
        # As one long row: OpenCV converts the end of each row far more slowly than the rest.
        return super().apply(img.reshape(1, -1, 3), *args, **params).reshape(img.shape)


class Augmenter:
    """Turns training pictures into network inputs."""

    def __init__(
        self,
        config: AugmentConfig,
        size_wh: tuple[int, int],
        fill: tuple[float, ...],
        keep_proportions: bool = False,
    ) -> None:
        self.config, self.size_wh, self.fill, self.keep_proportions = config, size_wh, fill, keep_proportions
        self.whole = _pipeline(config, size_wh, fill, keep_proportions)
        quarter_wh = (size_wh[0] // 2, size_wh[1] // 2)
        self.quarter = _pipeline(
            config.model_copy(update={"zoom_out": 1}), quarter_wh, fill, keep_proportions
        )

    def __call__(
        self, picture: Labelled, another: Callable[[], Labelled], rng: np.random.Generator
    ) -> Labelled:
        """`another` draws the other three pictures of a mosaic."""
        if rng.random() >= self.config.mosaic:
            return _apply(self.whole, picture, rng)
        parts = [_apply(self.quarter, part, rng) for part in (picture, another(), another(), another())]
        for (_, rows), corner in zip(parts, ((0, 0), (1, 0), (0, 1), (1, 1)), strict=True):
            rows[:, :4] = (rows[:, :4] + corner * 2) / 2
        pixels = np.vstack([np.hstack([parts[at][0], parts[at + 1][0]]) for at in (0, 2)])
        return resize(pixels, self.size_wh), np.concatenate([rows for _, rows in parts])

    def plain(self) -> "Augmenter":
        """One that shows pictures as detection will see them."""
        config = AugmentConfig(flip=False, colour=False, patch=False, zoom_out=1)
        return Augmenter(config, self.size_wh, self.fill, self.keep_proportions)


def _pipeline(
    config: AugmentConfig, size_wh: tuple[int, int], fill: tuple[float, ...], keep_proportions: bool = False
) -> A.Sequential:
    steps: list[Any] = [Window(config, size_wh, fill, keep_proportions)]
    if config.flip:
        steps.append(A.HorizontalFlip(p=0.5))
    if config.colour:  # after the resize, where there are fewest pixels
        same, limits = (1, 1), ColorLimits()
        steps += [
            A.RandomBrightnessContrast(brightness_limit=limits.brightness / 255, contrast_limit=0, p=0.5),
            A.RandomBrightnessContrast(brightness_limit=0, contrast_limit=limits.contrast, p=0.5),
            ColourJitter(brightness=same, contrast=same, saturation=limits.saturation, hue=(0, 0), p=0.5),
            ColourJitter(
                brightness=same, contrast=same, saturation=same, hue=limits.hue_degrees / 360, p=0.5
            ),
        ]
    # Not Compose: our boxes are in the library's own form already, and its checks are slow.
    return A.Sequential(steps, p=1)


def _apply(pipeline: A.Sequential, picture: Labelled, rng: np.random.Generator) -> Labelled:
    # One generator for all steps. Seeding the pipeline would make every coin toss agree.
    pipeline.set_random_state(rng, random.Random(int(rng.integers(2**63))))
    result = pipeline(image=picture[0], bboxes=picture[1])
    return result["image"], np.array(result["bboxes"], np.float32).reshape(-1, 5)
