"""Decoded uint8 images at a bounded size, in one flat buffer: on the device, or in a memory-mapped file."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssdcli.config.schema import Recipe
from ssdcli.core.atomic import cannot_write
from ssdcli.core.images import HEIC_SUFFIXES, read_picture
from ssdcli.core.resizing import fitted, resize
from ssdcli.core.threads import in_threads
from ssdcli.core.types import Array, Progress, Sample, Size, ValueRange, no_progress

# In input sizes: a training image larger than the first is stored at the second, which leaves crops detail.
MAX_ORIGINAL_SCALE, STORED_SCALE = 3, 2
MAX_DISK_FRACTION = 0.5  # of the free space


class ImageStore:
    """`read_image` gives the same pixels whether an image is in the file or has to be decoded again.

    The attributes are a few large arrays: worker processes would gradually copy a list of objects.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        sizes_wh: Sequence[Size] | None = None,
        input_wh: Size | None = None,
        value_range: ValueRange = (),
    ) -> None:
        """sizes_wh: as stored; by default the original sizes. input_wh: allows reduced JPEG decoding."""
        self.input_wh, self.value_range = input_wh, value_range
        self.paths = np.array([os.fsencode(sample.path) for sample in samples])
        original_sizes = np.array([sample.size_wh for sample in samples], np.int64).reshape(-1, 2)
        self.sizes_wh = original_sizes if sizes_wh is None else np.array(sizes_wh, np.int64).reshape(-1, 2)
        self.pixel_counts = self.sizes_wh.prod(axis=1)
        is_heic = np.array([sample.path.suffix.lower() in HEIC_SUFFIXES for sample in samples], bool)
        is_slow = is_heic | (original_sizes > STORED_SCALE * self.sizes_wh).any(axis=1)

        # Each file is stored once. Those that decode slowly come first, in case the file is truncated.
        _, first_indices, inverse = np.unique(self.paths, return_index=True, return_inverse=True)
        self.order = first_indices[np.lexsort((first_indices, ~is_slow[first_indices]))]
        offsets = np.zeros(len(samples), np.int64)
        offsets[self.order] = self.pixel_counts[self.order].cumsum() - self.pixel_counts[self.order]
        self.offsets = offsets[first_indices[inverse]]  # in pixels
        self.byte_count = 3 * int(self.pixel_counts[self.order].sum())
        self.slow_byte_count = 3 * int((self.pixel_counts * is_slow)[self.order].sum())
        self.map_file(None)

    @classmethod
    def for_recipe(cls, samples: Sequence[Sample], recipe: Recipe, is_training: bool) -> "ImageStore":
        """Validation images are stored as the network's input, so that validation agrees with `ssd eval`."""
        model = recipe.model
        if recipe.detect.tile:  # tiles need the full resolution
            return cls(samples, value_range=model.value_range)

        def compute_size(size_wh: Size) -> Size:
            width, height = fitted(size_wh, model.size) if model.keep_proportions else model.size
            if not is_training:
                return width, height
            if max(size_wh[0] / width, size_wh[1] / height) <= MAX_ORIGINAL_SCALE:
                return size_wh
            return min(size_wh[0], STORED_SCALE * width), min(size_wh[1], STORED_SCALE * height)

        return cls(
            samples, [compute_size(sample.size_wh) for sample in samples], model.size, model.value_range
        )

    def read_image(self, index: int) -> Array:
        """Returns (height, width, 3) RGB, which may be read-only."""
        width, height = self.sizes_wh[index].tolist()
        if self.is_stored(index):
            return self.pixels[self.offsets[index] :][: width * height].reshape(height, width, 3)
        pixels = read_picture(self.get_path(index), self.input_wh, self.value_range).pixels
        return pixels if pixels.shape[:2] == (height, width) else resize(pixels, (width, height))

    def get_path(self, index: int) -> Path:
        return Path(os.fsdecode(self.paths[index]))

    def is_stored(self, index: int) -> bool:
        return bool(self.offsets[index] < len(self.pixels))

    def upload_pixels(self, device: torch.device, progress: Progress = no_progress) -> Tensor:
        """Returns all images as (pixels, 3) on `device`, each at its offset."""
        pixels = torch.empty(self.byte_count // 3, 3, dtype=torch.uint8, device=device)
        for index, image in self._decode_images(self.order, progress):
            rows = np.require(image.reshape(-1, 3), requirements="W")
            pixels[self.offsets[index] :][: len(rows)] = torch.from_numpy(rows)
        return pixels

    def write_file(self, path: Path, max_bytes: float, progress: Progress = no_progress) -> None:
        """Writes as many images as `max_bytes` and the disk allow. Slow images are exempt from `max_bytes`.

        The file is not atomic, since every start of a run writes it again.
        """
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                disk_limit = MAX_DISK_FRACTION * shutil.disk_usage(path.parent).free
                end_bytes = 3 * (self.offsets + self.pixel_counts)[self.order]
                indices = self.order[end_bytes <= min(max(max_bytes, self.slow_byte_count), disk_limit)]
                for _, image in self._decode_images(indices, progress):
                    file.write(np.ascontiguousarray(image).data)
        except OSError as error:
            raise cannot_write(path, error) from None

    def map_file(self, path: Path | None) -> None:
        """Reads from a file of `write_file` from now on. None releases the file."""
        self.file = path
        self.pixels: Array = np.empty((0, 3), np.uint8)
        if path and path.stat().st_size:
            self.pixels = np.asarray(np.memmap(path, np.uint8, "r")).reshape(-1, 3)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pixels": None}  # a worker process maps the file again

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.map_file(self.file)

    def _decode_images(self, indices: Array, progress: Progress) -> Iterator[tuple[int, Array]]:
        for count, item in enumerate(zip(indices, in_threads(self.read_image, indices), strict=True), 1):
            yield item
            progress("Decoding images", count, len(indices))
