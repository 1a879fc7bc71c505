"""Creates the training loop's collaborators for a run directory, and runs the loop."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from typing import Any

from ssdcli.config.plan import Plan
from ssdcli.core.errors import Stopped
from ssdcli.core.types import Progress, Sample, no_progress
from ssdcli.data.dataset import Dataset
from ssdcli.inference.scoring import without_classes
from ssdcli.models.device import estimate_spare_bytes
from ssdcli.models.protocol import Model
from ssdcli.training.batch_source import BatchSource
from ssdcli.training.callbacks import (
    Callback,
    CheckpointWriter,
    EventReporter,
    MetricsWriter,
    TensorBoardWriter,
)
from ssdcli.training.distributed import World
from ssdcli.training.events import Listener
from ssdcli.training.image_store import ImageStore
from ssdcli.training.loop import TrainingLoop
from ssdcli.training.run_folder import IMAGE_STORE, Checkpoint, History, RunFolder
from ssdcli.training.store_source import StoreBatchSource
from ssdcli.training.trainer import Trainer
from ssdcli.training.validation import Validator

MAX_CACHE_BYTES = 2**33  # of one split's file, where the CPU could also decode its images again
StoreMapper = Callable[[ImageStore, str, float], ImageStore]  # store, file name, max_bytes


def fit_model(
    model: Model,
    plan: Plan,
    dataset: Dataset,
    run: RunFolder,
    world: World,
    checkpoint: Checkpoint | None = None,
    listen: Listener = lambda event: None,
    progress: Progress = no_progress,
    store_source: type[StoreBatchSource] = StoreBatchSource,
) -> dict[str, Any]:
    """Returns the run's result."""
    history = checkpoint.history if checkpoint else History(plan.train.steps)
    with ExitStack() as stack:
        map_store = stack.enter_context(_map_stores(run, world, progress))
        source = _create_source(
            model, plan, dataset.splits["train"], world, map_store, progress, store_source
        )
        trainer = Trainer(model, plan.train, world, source.create_batch)
        if checkpoint:
            trainer.restore(checkpoint.trainer)
        held_out = ImageStore.for_recipe(
            dataset.splits.get(dataset.held_out or "", []), plan, is_training=False
        )
        validator = Validator(
            trainer.averaged, dataset, map_store(held_out, "held-out", MAX_CACHE_BYTES), plan, world
        )
        callbacks: list[Callback] = []
        if world.is_main:
            callbacks += [CheckpointWriter(run), MetricsWriter(run, listen)]
            if find_spec("tensorboard"):
                callbacks.append(stack.enter_context(closing(TensorBoardWriter(run.path, history.step + 1))))
            callbacks.append(EventReporter(listen))
        try:
            return TrainingLoop(plan, trainer, source, validator, callbacks, history).fit()
        except Stopped as stop:
            raise Stopped(f"{stop} Go on with: ssd train --resume {run.path}") from None


def _create_source(
    model: Model,
    plan: Plan,
    samples: Sequence[Sample],
    world: World,
    map_store: StoreMapper,
    progress: Progress,
    store_source: type[StoreBatchSource],
) -> BatchSource:
    config, device = plan.train, world.device
    samples = without_classes(samples) if plan.model.class_agnostic else samples
    store = ImageStore.for_recipe(samples, plan, is_training=True)
    if config.batch_source == "loader":
        from ssdcli.training.loader import LoaderBatchSource  # Albumentations takes seconds to import

        return LoaderBatchSource(
            samples, plan, model.card.mean, map_store(store, "train", MAX_CACHE_BYTES), device
        )
    spare_bytes = estimate_spare_bytes(model, device, config.precision, config.micro_batch)
    if store.byte_count <= min(world.gather(spare_bytes)):
        return store_source(
            samples, plan, model.card.mean, store, device, store.upload_pixels(device, progress)
        )
    return store_source(samples, plan, model.card.mean, map_store(store, "train", math.inf), device)


@contextmanager
def _map_stores(run: RunFolder, world: World, progress: Progress) -> Iterator[StoreMapper]:
    """Yields a function that backs a store by a file. Each machine has its own files, until the run stops."""
    directory, stores = run.path / f"{IMAGE_STORE}-{world.rank - world.local_rank}", []

    def map_store(store: ImageStore, name: str, max_bytes: float) -> ImageStore:
        if not world.local_rank:
            store.write_file(directory / name, max_bytes, progress)
        world.barrier()
        store.map_file(directory / name)
        stores.append(store)
        return store

    try:
        yield map_store
    finally:
        for store in stores:
            store.map_file(None)  # Windows cannot delete a mapped file
        shutil.rmtree(directory, ignore_errors=True)
