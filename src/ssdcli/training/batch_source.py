"""Where training batches come from. A batch depends only on the seed and the step, so runs resume exactly."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ssdcli.core.errors import SsdError
from ssdcli.core.types import Array
from ssdcli.models.protocol import Batch
from ssdcli.training.image_store import ImageStore
from ssdcli.training.reuse import fresh_position


class SampleKey(NamedTuple):
    epoch: int
    image_index: int
    is_plain: bool = False  # without augmentation, as in detection


class BatchSource(ABC):
    """Makes a batch in two stages: on the host, and then on the device as part of the step's CUDA graph."""

    store: ImageStore

    @abstractmethod
    def iterate_inputs(self, key_batches: Iterator[list[SampleKey]]) -> Generator[Sequence[Tensor]]:
        """Yields host tensors for each list of keys. Their first dimension is the batch."""

    def create_batch(self, *inputs: Tensor) -> Batch:
        """From any slice of those tensors, on the device. It must not synchronize with the host."""
        return Batch(*inputs)

    def explain_failure(self, error: RuntimeError) -> SsdError | None:
        """Returns a message for the user if this source caused `error`."""
        return None


def select_batch_keys(
    image_count: int, batch_size: int, seed: int, step: int, is_plain: bool = False, uses: int = 1
) -> list[SampleKey]:
    """Shuffled epochs follow each other without a break, so no batch is short and no image is dropped."""
    positions = range(step * batch_size, (step + 1) * batch_size)
    return [
        SampleKey(epoch, int(_shuffle_indices(image_count, seed, epoch)[position]), is_plain)
        for epoch, position in (divmod(fresh_position(position, uses), image_count) for position in positions)
    ]


@functools.lru_cache(maxsize=2)
def _shuffle_indices(image_count: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(image_count)
