"""Batches that Albumentations augments on the CPU, one image at a time."""

from collections.abc import Sequence

import numpy as np

from ssdcli.core.boxes import corners, crop
from ssdcli.core.types import Array, Sample
from ssdcli.training.augment import Augmenter, Labelled
from ssdcli.training.batch_source import SampleKey
from ssdcli.training.image_store import ImageStore
from ssdcli.training.targets import TargetTable, pad_targets

TILE_SHARE = 0.85  # of the training pictures; detection looks at the whole picture too


class TrainingSet:
    def __init__(
        self,
        samples: Sequence[Sample],
        augmenter: Augmenter,
        seed: int,
        tile: int = 0,
        store: ImageStore | None = None,
    ) -> None:
        self.augmenter, self.seed, self.tile = augmenter, seed, tile
        self.plain = augmenter.plain()
        self.store, self.targets = store or ImageStore(samples), TargetTable(samples)

    def batch(self, keys: list[SampleKey]) -> list[Array]:
        """The fields of a `Batch`."""
        images, rows, shown = zip(*(self.picture(*key) for key in keys), strict=True)
        image_indices = np.repeat(np.arange(len(keys)), list(map(len, rows)))
        unlabeled = np.stack([self.targets.unlabeled[indices].any(axis=0) for indices in shown])
        return [np.stack(images), *pad_targets(np.concatenate(rows), image_indices, len(keys)), unlabeled]

    def picture(self, epoch: int, index: int, is_plain: bool = False) -> tuple[Array, Array, list[int]]:
        """An input, its rows, and the indices of the pictures that it is made of."""
        rng, shown = np.random.default_rng([self.seed, epoch, index, 1]), [index]

        def another() -> Labelled:
            shown.append(int(rng.integers(len(self.store.paths))))
            return self._read(shown[-1], rng)

        pixels, rows = (self.plain if is_plain else self.augmenter)(self._read(index, rng), another, rng)
        return pixels, rows, shown

    def _read(self, index: int, rng: np.random.Generator) -> Labelled:
        pixels, rows = self.store.read_image(index), self.targets.get_rows(index)
        if not self.tile or rng.random() > TILE_SHARE:
            return pixels, rows
        size = corners((pixels.shape[1], pixels.shape[0]))
        sides = np.minimum(size[:2], self.tile)
        x, y = rng.integers(size[:2] - sides + 1)
        boxes, inside = crop(rows[:, :4] * size, np.array([x, y, x + sides[0], y + sides[1]]))
        rows = np.column_stack([(boxes / np.tile(sides, 2)).clip(0, 1), rows[:, 4]]).astype(np.float32)
        return pixels[y : y + self.tile, x : x + self.tile], rows[inside]
