"""The batch source for a GPU: the host picks a few numbers per image, and the device renders the batch."""

import functools
from collections.abc import Generator, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ssdcli.config.schema import Recipe
from ssdcli.core.threads import in_threads
from ssdcli.core.types import Array, Sample
from ssdcli.models.protocol import Batch
from ssdcli.training.batch_source import BatchSource, SampleKey
from ssdcli.training.color import ColorLimits, create_color_matrices
from ssdcli.training.image_store import ImageStore
from ssdcli.training.mosaic import TILE_NOISE_COUNT, Canvases
from ssdcli.training.rendering import apply_color_matrices, render_canvases
from ssdcli.training.targets import StaticPadding, TargetTable, pad_targets

NOISE_COUNTS = 3, 3, 4, 4, 4 * TILE_NOISE_COUNT  # canvas, partners, color coins, colors, tiles
PREFETCH_BATCHES = 4


class StoreBatchSource(BatchSource):
    color_limits = ColorLimits()

    def __init__(
        self,
        samples: Sequence[Sample],
        recipe: Recipe,
        fill: Sequence[float],
        store: ImageStore,
        device: torch.device,
        resident_pixels: Tensor | None = None,
    ) -> None:
        """resident_pixels: from `store.upload_pixels`. Without them, each batch's images are streamed."""
        self.recipe, self.store, self.targets = recipe, store, TargetTable(samples)
        self.fill = torch.tensor(fill, device=device).round()
        self.padding = StaticPadding() if device.type == "cuda" else None
        self.is_streaming = resident_pixels is None
        if resident_pixels is None:
            tile_count = recipe.train.batch_size * (4 if recipe.augment.mosaic else 1)
            capacity = np.sort(store.pixel_counts[store.order])[-tile_count:].sum()
            resident_pixels = torch.empty(int(capacity), 3, dtype=torch.uint8, device=device)
        self.pixels = resident_pixels
        # A mosaic joins images with the same unlabeled classes, or it would lose the negatives of them all.
        groups = np.unique(np.pad(self.targets.unlabeled, ((0, 0), (0, 1))), axis=0, return_inverse=True)[1]
        self.indices_by_group, group_sizes = groups.argsort(kind="stable"), np.bincount(groups)
        self.group_starts, self.group_sizes = (
            (group_sizes.cumsum() - group_sizes)[groups],
            group_sizes[groups],
        )

    def iterate_inputs(self, key_batches: Iterator[list[SampleKey]]) -> Generator[Sequence[Tensor]]:
        batches = map(self._sample_batch, key_batches)
        for arrays in (
            self._stream_images(batches) if self.is_streaming else (arrays for _, arrays in batches)
        ):
            boxes, labels, crowds, *other_inputs = map(torch.from_numpy, arrays)
            targets = self.padding(boxes, labels, crowds) if self.padding else [boxes, labels, crowds]
            yield [*targets, *other_inputs]

    def create_batch(self, *inputs: Tensor) -> Batch:
        *targets, color_matrices, windows, splits, layout = inputs
        return Batch(
            apply_color_matrices(self.render_images(layout, windows, splits), color_matrices), *targets
        )

    def render_images(self, layout: Tensor, windows: Tensor, splits: Tensor) -> Tensor:
        return render_canvases(self.pixels, layout, windows, splits, self.fill, self.recipe.model.size)

    def select_images(self, first_indices: Array, noise: Array) -> Array:
        """Returns (batch, 4): each of `first_indices`, and three partners for its mosaic."""
        positions = self.group_starts[first_indices, None] + noise * self.group_sizes[first_indices, None]
        return np.column_stack([first_indices, self.indices_by_group[positions.astype(int)]])

    def _sample_batch(self, keys: list[SampleKey]) -> tuple[Array, list[Array]]:
        """Returns the (batch, 4) image indices, and the inputs of `create_batch`."""
        model, config, store = self.recipe.model, self.recipe.augment, self.store
        seed, image_count = self.recipe.train.seed, len(store.paths)
        noise = np.array([_draw_noise(image_count, seed, key.epoch)[key.image_index] for key in keys], float)
        canvas_noise, partner_noise, color_coins, color_noise, tile_noise = np.split(
            noise, np.cumsum(NOISE_COUNTS[:-1]), axis=1
        )
        _, first_indices, is_plain = map(np.array, zip(*keys, strict=True))
        indices = self.select_images(first_indices, partner_noise)
        proportions = None
        if model.keep_proportions:
            proportions = store.sizes_wh[indices] / model.size
            proportions /= proportions.max(axis=2, keepdims=True)
        canvases = Canvases.sample(
            config, canvas_noise, tile_noise.reshape(len(keys), 4, -1), is_plain, proportions
        )
        indices = np.where(canvases.splits[:, :1] < 1, indices, indices[:, :1])  # empty tiles need no image

        rows, canvas_indices = canvases.transform_rows(*self.targets.gather_rows(indices.ravel()))
        is_jittered = (color_coins < 0.5) & ~is_plain[:, None] & config.colour
        color_matrices = create_color_matrices(is_jittered * (2 * color_noise - 1), self.color_limits)
        windows = np.concatenate([canvases.origins, canvases.extents], axis=2)
        return indices, [
            *pad_targets(rows, canvas_indices, len(keys)),
            self.targets.unlabeled[indices[:, 0]],
            *(values.astype(np.float32) for values in (color_matrices, windows, canvases.splits)),
            np.dstack([store.offsets[indices], store.sizes_wh[indices]]),
        ]

    def _stream_images(self, batches: Iterator[tuple[Array, list[Array]]]) -> Iterator[list[Array]]:
        """The upload is queued after the previous step, so one buffer on the device is enough."""
        for staged, arrays in in_threads(self._stage_images, batches, PREFETCH_BATCHES, PREFETCH_BATCHES):
            self.pixels[: len(staged)].copy_(staged, non_blocking=self.pixels.is_cuda)
            yield arrays

    def _stage_images(self, batch: tuple[Array, list[Array]]) -> tuple[Tensor, list[Array]]:
        """Packs the batch's images into pinned memory, and points its layout at them."""
        indices, arrays = batch
        _, first_positions, inverse = np.unique(
            self.store.offsets[indices], return_index=True, return_inverse=True
        )
        unique_indices = indices.ravel()[first_positions]
        counts = self.store.pixel_counts[unique_indices]
        staged = torch.empty(int(counts.sum()), 3, dtype=torch.uint8, pin_memory=self.pixels.is_cuda)
        np.concatenate(
            [self.store.read_image(index).reshape(-1, 3) for index in unique_indices], out=staged.numpy()
        )
        arrays[-1][..., 0] = (counts.cumsum() - counts)[inverse]
        return staged, arrays


@functools.lru_cache(maxsize=2)
def _draw_noise(image_count: int, seed: int, epoch: int) -> Array:
    """One row per image, so that an input does not depend on the batch or the process that it is in."""
    return np.random.default_rng([seed, epoch, 2]).random((image_count, sum(NOISE_COUNTS)), np.float32)
