"""What a plan needs to know of the machine."""

from ssdcli.config.card import Card
from ssdcli.config.schema import Recipe
from ssdcli.core.kinds import Precision
from ssdcli.core.threads import CORES
from ssdcli.models.build import build_model
from ssdcli.models.device import pick_precision, pictures_that_fit
from ssdcli.training.distributed import World

MAX_WORKERS = 12


class ThisMachine:
    def __init__(self, world: World, classes: list[str]) -> None:
        self.world, self.classes, self.processes = world, classes, world.size
        self.has_cuda = world.device.type == "cuda"

    def precision(self, wish: Precision) -> Precision:
        return pick_precision(self.world.device, wish)

    def pictures_at_once(self, recipe: Recipe, precision: Precision) -> int:
        model = build_model(Card.of(recipe, self.classes))
        return min(self.world.gather(pictures_that_fit(model, self.world.device, precision)))

    def workers(self) -> int:
        # On a CPU the model needs every core, and a worker that takes one stalls all its threads.
        return 0 if self.world.device.type == "cpu" else min(max(CORES // self.processes - 1, 1), MAX_WORKERS)
