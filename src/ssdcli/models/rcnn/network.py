"""A two-stage detector: shared maps, proposals on them, and a head that judges each. All learn together."""

import copy
import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.config.card import Card
from ssdcli.config.schema import LossConfig
from ssdcli.core.errors import UsageError
from ssdcli.core.types import Sample, Size
from ssdcli.models.backbones import timm_models
from ssdcli.models.backbones.strides import layers_up_to
from ssdcli.models.ops import coder
from ssdcli.models.ops.boxes import from_cxcywh, take, to_cxcywh
from ssdcli.models.ops.layers import Normalise
from ssdcli.models.protocol import Batch, LossTerm, Model, ParameterGroup, State, group_parameters
from ssdcli.models.rcnn.features import Features, Maps
from ssdcli.models.rcnn.heads import Judge, PositionHead, RegionHead
from ssdcli.models.rcnn.loss import VARIANCES, find_unlabeled_objects, region_loss
from ssdcli.models.rcnn.proposals import ProposalHead, Regions, propose
from ssdcli.models.ssd.coverage import poor_coverage
from ssdcli.models.ssd.loss import Outputs, multibox_loss
from ssdcli.models.ssd.priors import Level, level_shapes, make_levels, prior_boxes
from ssdcli.models.ssd.transfer import class_rows, load_fitting

PAIRS = 3000  # of a region and a class, that `predict` gives at most: the best
COARSEST_STRIDE = 32
PROPOSAL_WIDTH = 512  # on a single map


class TwoStage(Model):
    selects_candidates = True
    priors_cxcywh: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        config, shapes = card.model, [len(level) for level in level_shapes(card.priors, card.model)]
        self.normalise, self.features = Normalise(card.mean, card.std, config.size[0]), Features(config)
        maps = 5 if self.features.has_pyramid else 1
        if len(shapes) != maps or len(set(shapes)) > 1:
            raise UsageError(f"The RPN needs priors for {maps} maps, as many a cell on each, not {shapes}.")
        width = config.width if self.features.has_pyramid else PROPOSAL_WIDTH
        self.rpn = ProposalHead(self.features.proposal_channels, width, shapes[0])
        kind = PositionHead if config.roi_head == "position" else RegionHead
        self.head: PositionHead | RegionHead = kind(config, self.features, card.outputs)
        # For the maps' sizes alone: on the meta device nothing is computed.
        probe = (
            copy.deepcopy(self.features)
            .to("meta")
            .eval()(torch.zeros(1, 3, *config.size[::-1], device="meta"))
        )
        self.levels = self._levels(probe, config.size)
        self.register_buffer("priors_cxcywh", self._priors(self.levels), persistent=False)

    def loss_terms(self, batch: Batch) -> dict[str, LossTerm]:
        config = self.card.training.loss or LossConfig()
        outputs, regions, judge = self._first_stage(self.normalise(batch.images), config.roi_proposals)
        ignored = torch.cat([batch.crowds, find_unlabeled_objects(judge, regions, batch)], dim=1)
        any_object = Batch(batch.images, batch.boxes, batch.labels.clamp(max=0), ignored)
        first = {f"rpn_{name}": term for name, term in multibox_loss(config, outputs, any_object).items()}
        return first | region_loss(config, judge, regions, batch)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        card, x, (height, width) = self.card, self.normalise(images), images.shape[1:3]
        if card.short_side:  # the picture has a size of its own
            x = F.pad(x, (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE))
        filled = torch.tensor([width / x.shape[3], height / x.shape[2]] * 2, device=x.device)
        _, regions, judge = self._first_stage(x, card.model.proposals, filled)
        logits, offsets = judge(regions.boxes)
        classes = slice(1, 1 + len(card.classes))
        scores = logits.softmax(dim=2)[..., classes] * regions.is_real[..., None]
        offsets = offsets[:, :, classes] if card.model.class_boxes else offsets
        boxes = (coder.decode(offsets, to_cxcywh(regions.boxes)[:, :, None], VARIANCES) / filled).clamp(0, 1)
        if not card.model.class_boxes:
            return boxes[:, :, 0], scores
        # Each pair of a region and a class has its own box, so it becomes a candidate of that class alone.
        scores = (scores * ((boxes[..., 2:] - boxes[..., :2]).amin(dim=3) > 0)).flatten(1)
        scores, best = scores.topk(min(PAIRS, scores.shape[1]), dim=1)
        is_own = (best % len(card.classes))[..., None] == torch.arange(len(card.classes), device=x.device)
        return take(boxes.flatten(1, 2), best), scores[..., None] * is_own

    def _first_stage(
        self, x: Tensor, count: int, filled: Tensor | None = None
    ) -> tuple[Outputs, Regions, Judge]:
        """`filled` is the share of `x` that the picture covers, as the corner of a box twice."""
        maps, size = self.features(x), (x.shape[3], x.shape[2])
        levels, priors, variances = self.levels, self.priors_cxcywh, self.card.priors.variances
        if size != self.card.model.size:
            levels = self._levels(maps, size)
            priors = self._priors(levels).to(x.device)
        logits, offsets = self.rpn(maps.for_proposals)
        boxes = coder.decode(offsets, priors, variances)
        inside = boxes.detach().clamp(0, 1) if filled is None else boxes.detach().clamp(min=0).minimum(filled)
        regions = propose(inside, logits.detach()[..., 0], [level.count for level in levels], count)
        locations = sum(level.grid[0] * level.grid[1] for level in levels)
        against_background = F.pad(logits, (1, 0))  # a softmax against 0 is a sigmoid
        outputs = Outputs(
            against_background, offsets, boxes, from_cxcywh(priors), priors, variances, locations
        )
        judge, pixels = self.head(maps.for_regions, self.features), priors.new_tensor(size * 2)
        return outputs, regions, lambda boxes: judge(boxes * pixels)

    def _levels(self, maps: Maps, size: Size) -> list[Level]:
        grids = [(x.shape[2], x.shape[3]) for x in maps.for_proposals]
        levels = make_levels(self.card.priors, self.card.model.model_copy(update={"size": size}), grids)
        if self.card.priors.centres == "middle":
            return levels
        steps = [(size[0] // columns / size[0], size[1] // rows / size[1]) for rows, columns in grids]
        return [dataclasses.replace(x, step=step, offset=0) for x, step in zip(levels, steps, strict=True)]

    def _priors(self, levels: list[Level]) -> Tensor:
        return torch.from_numpy(prior_boxes(levels, self.card.priors.clip))

    def parameter_groups(self) -> list[ParameterGroup]:
        return group_parameters(self, self.features.backbone)

    def first_layers(self, stride: int) -> list[nn.Module]:
        return layers_up_to(self.features.backbone, stride, self.card.model.size)

    def load_imagenet(self, file: str = "") -> None:
        self.features.backbone.load_state_dict(timm_models.imagenet_backbone(self.card.model, file))
        if isinstance(self.head, RegionHead) and self.head.is_vgg:
            self.head.load_classifier(timm_models.imagenet_classifier(self.card.model, file))

    def start_from(self, state: State, source: Card) -> int:
        has_own_boxes = self.card.model.class_boxes
        by_class = ["head.classes", *["head.boxes"] * has_own_boxes]
        load_fitting(self, self.features.backbone, state, source, but=by_class)
        same = "roi_head", "roi_size", "class_boxes", "neck"
        if any(getattr(source.model, name) != getattr(self.card.model, name) for name in same):
            return 0
        own, (ours, theirs) = self.state_dict(), class_rows(self.card, source)
        for key in (f"{name}.{kind}" for name in by_class for kind in ("weight", "bias")):
            rows = state[key].unflatten(0, (source.outputs, -1))[theirs]
            own[key].unflatten(0, (self.card.outputs, -1))[ours] = rows.to(own[key].dtype)
        return len(ours) - 1

    def describe(self) -> str:
        return (
            f"{super().describe()}, {len(self.priors_cxcywh):,} priors, {self.card.model.proposals} proposals"
        )

    def misfit(self, samples: Sequence[Sample]) -> str:
        return poor_coverage(self.card, self.levels, samples)
