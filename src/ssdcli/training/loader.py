"""The batch source that augments on the CPU, in this process or in DataLoader workers."""

import shutil
import signal
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ssdcli.config.schema import Recipe
from ssdcli.core.borrowed import hide_main_module
from ssdcli.core.errors import SsdError
from ssdcli.core.types import Array, Sample
from ssdcli.core.wording import first_line
from ssdcli.models.protocol import Batch
from ssdcli.training.augment import Augmenter
from ssdcli.training.batch_source import BatchSource, SampleKey
from ssdcli.training.batches import TrainingSet
from ssdcli.training.image_store import ImageStore
from ssdcli.training.targets import StaticPadding

PREFETCH = 2  # batches for each worker
PATIENCE_SECONDS = 600  # for one batch
SHARED_MEMORY = Path("/dev/shm")


class LoaderBatchSource(BatchSource):
    def __init__(
        self,
        samples: Sequence[Sample],
        recipe: Recipe,
        fill: tuple[float, ...],
        store: ImageStore,
        device: torch.device,
    ) -> None:
        augmenter = Augmenter(recipe.augment, recipe.model.size, fill, recipe.model.keep_proportions)
        self.data = TrainingSet(samples, augmenter, recipe.train.seed, recipe.detect.tile, store)
        self.store, self.workers, self.device = store, recipe.train.workers, device
        self.padding = None if device.type == "cpu" else StaticPadding()

    def iterate_inputs(self, key_batches: Iterator[list[SampleKey]]) -> Generator[Sequence[Tensor]]:
        with closing(
            load_batches(self.data, key_batches, self.workers, self.device.type == "cuda")
        ) as batches:
            for images, *targets, unlabeled in batches:
                yield [images, *(self.padding(*targets) if self.padding else targets), unlabeled]

    def explain_failure(self, error: RuntimeError) -> SsdError | None:
        """torch has no class for a dead worker, and may raise this anywhere, from a signal handler."""
        if not str(error).startswith("DataLoader "):
            return None
        return SsdError(
            f"A process that loads pictures has failed ({first_line(error)}). Memory may have run out. "
            "Resume with fewer: --set train.workers=0"
        )


def load_batches(
    data: TrainingSet, keys: Iterator[list[SampleKey]], workers: int = 0, pin: bool = False
) -> Generator[Batch]:
    loader = DataLoader(
        _Batches(data, workers),
        batch_size=None,
        sampler=keys,
        collate_fn=_unchanged,
        num_workers=workers,
        prefetch_factor=PREFETCH if workers else None,
        timeout=PATIENCE_SECONDS if workers else 0,
        pin_memory=pin,
        worker_init_fn=partial(_start_worker, Image.MAX_IMAGE_PIXELS),
    )
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # on pictures this small, its threads cost more than they save
    try:
        with hide_main_module():
            iterator = iter(loader)
        for fields in iterator:
            if isinstance(fields, str):
                raise SsdError(f"{fields} Put it back, then resume.")
            yield Batch(*map(torch.as_tensor, fields))
    finally:
        cv2.setNumThreads(threads)


class _Batches(Dataset):
    def __init__(self, data: TrainingSet, workers: int) -> None:
        self.data, self.workers = data, workers

    def __getitem__(self, keys: list[SampleKey]) -> list[Tensor] | list[Array] | str:
        """Tensors go through shared memory. Where that is short, as in Docker, arrays go through a pipe."""
        try:
            arrays = self.data.batch(keys)
        except SsdError as error:
            return str(error)  # raised in a worker, it would arrive wrapped in a traceback
        if not self.workers:
            return list(map(torch.from_numpy, arrays))
        in_flight = arrays[0].nbytes * (self.workers * PREFETCH + 2)
        if SHARED_MEMORY.is_dir() and shutil.disk_usage(SHARED_MEMORY).total < 2 * in_flight:
            return arrays
        try:
            # Left to the queue's own thread, a failure here would lose the batch, and the run would hang.
            return [torch.from_numpy(array).share_memory_() for array in arrays]
        except RuntimeError:
            return arrays


def _unchanged(fields: object) -> object:
    return fields


def _start_worker(max_pixels: int | None, worker: int) -> None:
    Image.MAX_IMAGE_PIXELS = max_pixels
    cv2.setNumThreads(0)
    # Ctrl-C reaches the whole process group, but the loop needs its workers until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
