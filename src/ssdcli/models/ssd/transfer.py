"""Starts an SSD from another's weights, for fine-tuning."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from ssdcli.config.card import Card
from ssdcli.core.classes import join_classes
from ssdcli.core.errors import UsageError
from ssdcli.models.protocol import Model, State
from ssdcli.models.ssd.head import Head
from ssdcli.models.ssd.priors import level_shapes

Layer = tuple[Tensor, Tensor]  # a predictor's weight and bias, each as (shapes, values, ...)


def transfer(
    model: Model, backbone: nn.Module, head: Head, by_class: Sequence[nn.Module], state: State, source: Card
) -> int:
    """Copies every layer that fits, and the head's rows for classes of the same name, which it counts.

    Each prior takes over the predictors of the most similar prior that its map had.
    by_class: other layers whose weights have a row for each output.
    """
    card, own = model.card, model.state_dict()
    name_of = {layer: name for name, layer in model.named_modules()}
    predictors = [(name_of[classes], name_of[boxes]) for classes, boxes in head.predictors()]
    names = {name for pair in predictors for name in pair} | {name_of[layer] for layer in by_class}
    load_fitting(model, backbone, state, source, but=names)

    to_rows, from_rows = class_rows(card, source)
    for key in (f"{name_of[layer]}.weight" for layer in by_class):
        if key in state:
            own[key][to_rows] = state[key][from_rows].to(own[key].dtype)
    kept = 0
    for (classes, boxes), new, old in zip(predictors, _shapes(card), _shapes(source), strict=False):
        weight = state.get(f"{boxes}.weight")
        if weight is None or weight.shape != (4 * len(old), *own[f"{boxes}.weight"].shape[1:]):
            continue
        nearest = (new[:, None] / old).log().abs().sum(dim=2).argmin(dim=1)
        for ours, theirs in zip(
            _layer(own, classes, card.outputs), _layer(state, classes, source.outputs), strict=True
        ):
            ours[:, to_rows] = theirs[nearest][:, from_rows].to(ours.dtype)
        kept = int((to_rows >= card.background).sum())
        weight, bias = (values[nearest] for values in _layer(state, boxes, 4))
        _predict_same_boxes(_layer(own, boxes, 4), (weight, bias), old[nearest] / new, card, source)
    return kept


def load_fitting(model: Model, backbone: nn.Module, state: State, source: Card, but: Collection[str]) -> None:
    """Every layer of the same name and shape, but for those named. The backbone must fit whole."""
    own, prefix = model.state_dict(), next(name for name, layer in model.named_modules() if layer is backbone)
    fit_positions, key = getattr(backbone, "fit_positions", None), f"{prefix}.model.pos_embed"
    if fit_positions and key in state and source.model.backbone == model.card.model.backbone:
        state = {**state, key: fit_positions(state[key], source.model.size)}
    fitting = {key: value for key, value in state.items() if key in own and own[key].shape == value.shape}
    if not set(backbone.state_dict(prefix=f"{prefix}.")) <= set(fitting):
        raise _other_backbone(model.card, source)
    model.load_state_dict({k: x for k, x in fitting.items() if k.rpartition(".")[0] not in but}, strict=False)


def _predict_same_boxes(ours: Layer, theirs: Layer, growth: Tensor, card: Card, source: Card) -> None:
    """Offsets are relative to the prior, and the old priors are `growth` times the new ones."""
    centre, size = (a / b for a, b in zip(source.priors.variances, card.priors.variances, strict=True))
    gain = torch.cat([growth * centre, torch.full_like(growth, size)], dim=1)
    ours[0].copy_(theirs[0] * gain[..., None, None, None])
    ours[1].copy_(theirs[1] * gain)
    ours[1][:, 2:] += growth.log() / card.priors.variances[1]


def _layer(state: State, name: str, values: int) -> Layer:
    return state[f"{name}.weight"].unflatten(0, (-1, values)), state[f"{name}.bias"].unflatten(
        0, (-1, values)
    )


def _other_backbone(card: Card, source: Card) -> UsageError:
    if source.model.backbone == card.model.backbone and source.model.size != card.model.size:
        size = "{}x{}".format(*source.model.size)
        return UsageError(
            f"These weights' backbone is built for one input size. Pass --set model.size={size}."
        )
    return UsageError(
        f"These weights are for {source.model.backbone}, and do not fit the backbone of recipe "
        f"{card.training.recipe}. Leave out --recipe to keep their network, or pass --weights imagenet."
    )


def class_rows(card: Card, source: Card) -> tuple[Tensor, Tensor]:
    """The outputs that mean the same in both: ours, and theirs."""
    labels = torch.from_numpy(join_classes(card.classes, source.classes))
    if source.background != card.background:  # softmax and sigmoid logits do not mean the same
        return labels[:0], labels[:0]
    if card.background:
        labels = torch.cat([labels.new_zeros(1), torch.where(labels < 0, labels, labels + 1)])
    known = (labels >= 0).nonzero()[:, 0]
    return known, labels[known]


def _shapes(card: Card) -> list[Tensor]:
    """For each map, (shapes, 2) in input pixels."""
    size_wh = torch.tensor(card.model.size)
    return [
        (torch.tensor(level, dtype=torch.float64) * size_wh).float()
        for level in level_shapes(card.priors, card.model)
    ]
