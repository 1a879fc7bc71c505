"""A frozen backbone is most of a step's work on a CPU. Its maps of each input are kept, and used again."""

from collections.abc import Callable

import torch
from torch import Tensor

GAP = 96  # new inputs between two uses of one
MAX_BYTES = 1.25e9  # past this, maps are computed again


def fresh_position(position: int, uses: int) -> int:
    """Which of the new inputs is shown at that place in the run. One place in `uses` shows the next one."""
    newest, use = divmod(position, uses)
    return (newest - use * GAP) % (newest + 1)


class KeptMaps:
    """Stands in for a backbone's `forward`. It knows inputs by their pixels, so it only saves time."""

    def __init__(self, forward: Callable[[Tensor], list[Tensor]], uses: int) -> None:
        self.forward, self.room = forward, (uses + 1) * GAP
        self.maps: dict[int, list[Tensor]] = {}

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        levels = zip(*map(self._of, inputs.split(1)), strict=True)
        return [torch.cat([x.float() for x in level]) for level in levels]  # autocast refuses to join halves

    def _of(self, one: Tensor) -> list[Tensor]:
        key = hash(one.permute(0, 2, 3, 1).numpy().tobytes())
        if key not in self.maps:
            self.maps[key] = [level.half() for level in self.forward(one)]
            fitting = max(MAX_BYTES // sum(level.nbytes for level in self.maps[key]), 1)
            if len(self.maps) > min(self.room, fitting):
                del self.maps[next(iter(self.maps))]  # the oldest
        return self.maps[key]
