"""The processes that train one model together. In a world of one, every method here does nothing."""

import datetime
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed

from ssdcli.models.device import pick_device

PATIENCE = datetime.timedelta(hours=12)  # the others wait while one downloads the data


class World:
    def __init__(self, devices: str = "auto") -> None:
        """Reads torchrun's variables. `devices` is one name, or one for each process of this machine."""
        self.rank, self.size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0))
        names = devices.split(",")
        self.device = pick_device(names[self.local_rank % len(names)].strip())
        if self.size > 1:
            if self.device.type == "cuda":
                if self.device.index is None:
                    self.device = torch.device("cuda", self.local_rank)
                torch.cuda.set_device(self.device)
            has_nccl = self.device.type == "cuda" and distributed.is_nccl_available()  # Windows lacks it
            backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
            distributed.init_process_group(backend, timeout=PATIENCE)

    @property
    def is_main(self) -> bool:
        """Only the main process writes and reports."""
        return self.rank == 0

    def close(self) -> None:
        if self.size > 1:
            distributed.destroy_process_group()

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def any(self, flag: bool) -> bool:
        return bool(self.sum(torch.tensor(int(flag))))

    def barrier(self) -> None:
        self.any(False)

    def gather[Value](self, value: Value) -> list[Value]:
        """Everyone's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast(self, tensors: list[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    @contextmanager
    def local_main_first(self) -> Iterator[None]:
        """One process on each machine goes ahead, so that the others find its downloads and copies."""
        if self.local_rank:
            self.barrier()
        yield
        if not self.local_rank:
            self.barrier()
