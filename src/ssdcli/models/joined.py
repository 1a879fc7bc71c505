"""A model that learns new classes, beside earlier models that keep theirs.

Those are frozen whole. Photos without people can teach nothing of people, so a shared layer would drift.
"""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.config.card import Card, Kept, Training
from ssdcli.core.classes import find_class, join_classes
from ssdcli.core.errors import UsageError
from ssdcli.core.types import Sample
from ssdcli.core.wording import suggest
from ssdcli.models.device import as_channels_first
from ssdcli.models.protocol import Batch, LossTerm, Model, ParameterGroup, State


class Joined(Model):
    def __init__(self, card: Card, build: Callable[[Card], Model]) -> None:
        super().__init__(card)
        self.own = build(card.own)
        self.kept = nn.ModuleList(build(part.card) for part in card.kept).requires_grad_(False).eval()
        self.selects_candidates = any(x.selects_candidates for x in (self.own, *self.kept))
        for at, part in enumerate(card.kept):
            # From its classes to ours. A product with this table is what every runtime can do.
            table = torch.zeros(len(part.card.classes), len(card.classes))
            table[join_classes(part.classes, part.card.classes), join_classes(part.classes, card.classes)] = 1
            self.register_buffer(f"table{at}", table, persistent=False)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self.own.predict(images)
        all_boxes, all_scores = [boxes], [F.pad(scores, (0, len(self.card.classes) - scores.shape[2]))]
        for at, model in enumerate(self.kept):
            assert isinstance(model, Model)
            pixels = as_channels_first(images.float())
            pixels = F.interpolate(pixels, model.card.model.size[::-1], mode="bilinear")  # the size it knows
            boxes, scores = model.predict(pixels.permute(0, 2, 3, 1))
            with torch.autocast(images.device.type, enabled=False):
                scores = scores.float() @ self.get_buffer(f"table{at}")
            all_boxes.append(boxes)
            all_scores.append(_rescaled(scores, model.card.threshold, self.card))
        return torch.cat(all_boxes, dim=1), torch.cat(all_scores, dim=1)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.kept.eval()
        return self

    def loss_terms(self, batch: Batch) -> dict[str, LossTerm]:
        return self.own.loss_terms(batch)

    def parameter_groups(self) -> list[ParameterGroup]:
        return self.own.parameter_groups()

    def get_output_layers(self) -> list[nn.Module]:
        return self.own.get_output_layers()

    def first_layers(self, stride: int) -> list[nn.Module]:
        return self.own.first_layers(stride)

    def frozen_backbone(self) -> nn.Module | None:
        return self.own.frozen_backbone()

    def describe(self) -> str:
        names = ", ".join(name for part in self.card.kept for name in part.classes)
        return f"{self.own.describe()}; and a frozen network for {names}"

    def misfit(self, samples: Sequence[Sample]) -> str:
        return self.own.misfit(samples)


def _rescaled(scores: Tensor, theirs: float, card: Card) -> Tensor:
    """In the same order, but with their threshold where ours is. The scoring floor and 1 stay in place."""
    floor = min(card.detect.min_score, 0.9)
    theirs, ours = (min(max(threshold, floor + 1e-6), 0.99) for threshold in (theirs, card.threshold))
    below = (scores.clamp(floor, theirs) - floor) * ((ours - floor) / (theirs - floor))
    above = (scores.clamp(min=theirs) - theirs) * ((1 - ours) / (1 - theirs))
    return scores.clamp(max=floor) + below + above


def own_part(state: State, card: Card) -> tuple[State, Card]:
    """Of any model's weights: where fine-tuning goes on."""
    return (_under("own.", state), card.own) if card.kept else (state, card)


def join(
    own: Model, names: Sequence[str], state: State, source: Card, build: Callable[[Card], Model]
) -> Model:
    """`own`, and those networks of the weights `state` that know the classes `names`."""
    for name in names:
        if find_class(name, source.classes) < 0:
            raise UsageError(f"--keep: the model has no class '{name}'. {suggest(name, source.classes)}")
    wanted = [source.classes[label] for label in dict.fromkeys(find_class(x, source.classes) for x in names)]
    networks = [(*own_part(state, source), source.own.classes)]
    networks += [(_under(f"kept.{at}.", state), x.card, x.classes) for at, x in enumerate(source.kept)]
    kept, states = [], []
    for weights, card, classes in networks:
        if known := [name for name in wanted if find_class(name, classes) >= 0]:
            if (way := card.model.keep_proportions) != own.card.model.keep_proportions:
                raise UsageError(
                    f"--keep needs one way to resize. Set model.keep_proportions={str(way).lower()}."
                )
            if not card.background:  # a sigmoid's scores do not depend on the other classes, which can go
                smaller = build(card.model_copy(update={"classes": known}))
                smaller.start_from(weights, card)
                weights, card = smaller.state_dict(), smaller.card
            kept.append(Kept(card=card.model_copy(update={"training": Training()}), classes=known))
            states.append(weights)
    ours = own.card.classes
    classes = [*ours, *(name for name in wanted if find_class(name, ours) < 0)]
    joined = Joined(
        own.card.model_copy(update={"classes": classes, "learnt": len(ours), "kept": kept}), build
    )
    for network, weights in zip([joined.own, *joined.kept], [own.state_dict(), *states], strict=True):
        network.load_state_dict(weights)
    return joined


def _under(prefix: str, state: State) -> State:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
