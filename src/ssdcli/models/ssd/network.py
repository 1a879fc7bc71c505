"""SSD: feature maps, and on each of them predictors for a grid of priors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ssdcli.config.card import Card
from ssdcli.config.schema import LossConfig
from ssdcli.core.errors import UsageError
from ssdcli.core.types import Sample
from ssdcli.core.wording import first_line
from ssdcli.models.backbones.strides import layers_up_to
from ssdcli.models.backbones.vgg import L2Norm, VggFeatures
from ssdcli.models.ops import coder
from ssdcli.models.ops.boxes import from_cxcywh
from ssdcli.models.ops.layers import Normalise
from ssdcli.models.protocol import Batch, LossTerm, Model, ParameterGroup, State, group_parameters
from ssdcli.models.ssd.coverage import poor_coverage
from ssdcli.models.ssd.head import Head
from ssdcli.models.ssd.loss import Outputs, multibox_loss
from ssdcli.models.ssd.priors import make_levels, prior_boxes
from ssdcli.models.ssd.shortcut import Shortcut
from ssdcli.models.ssd.transfer import transfer


class SSD(Model):
    priors_cxcywh: Tensor  # (priors, 4), fractions of the input

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        model = card.model
        self.loss_config = card.training.loss or LossConfig()
        self.features: Any
        if model.neck == "paper":
            self.features = VggFeatures(card.priors.levels, model.atrous)
        else:
            from ssdcli.models.necks.pyramid import Pyramid  # timm takes seconds to import

            self.features = Pyramid(model, card.priors.levels)
        maps, last_map = self._measure_maps()
        self.levels = make_levels(card.priors, model, [(x.shape[2], x.shape[3]) for x in maps])
        shapes = [len(level.shapes) for level in self.levels]
        self.head = Head(model, [x.shape[1] for x in maps], shapes, card.outputs, card.background)
        self.shortcut = Shortcut(last_map.shape[1], card.outputs) if model.shortcut else None
        self.normalise = Normalise(card.mean, card.std, model.size[0])
        priors = torch.from_numpy(prior_boxes(self.levels, card.priors.clip))
        self.register_buffer("priors_cxcywh", priors, persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From uint8 RGB (batch, height, width, 3) to logits (batch, priors, outputs) and offsets."""
        maps, last_map = self.features(self.normalise(images))
        shortcut = self.shortcut(last_map) if self.shortcut else None
        logits, offsets = self.head(maps[self.card.model.skip_levels :], shortcut)
        return logits.float(), offsets.float()

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(*self(images))

    def decode(self, logits: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        card = self.card
        boxes = coder.decode(offsets, self.priors_cxcywh, card.priors.variances)
        classes = slice(1, 1 + len(card.classes))  # among a softmax's outputs
        scores = logits.softmax(dim=2)[..., classes] if card.background else logits.sigmoid()
        return boxes.clamp(0, 1) if card.detect.clip_before_nms else boxes, scores

    def loss_terms(self, batch: Batch) -> dict[str, LossTerm]:
        return multibox_loss(self.loss_config, self.outputs(*self(batch.images)), batch)

    def outputs(self, logits: Tensor, offsets: Tensor) -> Outputs:
        priors, variances = self.priors_cxcywh, self.card.priors.variances
        locations = sum(level.grid[0] * level.grid[1] for level in self.levels)
        boxes = coder.decode(offsets, priors, variances)
        return Outputs(logits, offsets, boxes, from_cxcywh(priors), priors, variances, locations)

    def parameter_groups(self) -> list[ParameterGroup]:
        l2_scales = [layer.weight for layer in self.modules() if isinstance(layer, L2Norm)]
        return group_parameters(self, self.features.backbone, also_decayed=l2_scales)  # as Caffe does

    def get_output_layers(self) -> list[nn.Module]:
        predictors = [layer for pair in self.head.predictors() for layer in pair]
        return [*predictors, self.shortcut.local] if self.shortcut else predictors

    def first_layers(self, stride: int) -> list[nn.Module]:
        return layers_up_to(self.features.backbone, stride, self.card.model.size)

    def frozen_backbone(self) -> nn.Module | None:
        backbone = self.features.backbone
        learns = any(parameter.requires_grad for parameter in backbone.parameters())
        return None if learns or isinstance(self.features, VggFeatures) else backbone

    def load_imagenet(self, file: str = "") -> None:
        from ssdcli.models.backbones import timm_models

        if isinstance(self.features, VggFeatures):
            self.features.load_classifier(timm_models.imagenet_classifier(self.card.model, file))
        else:
            self.features.backbone.load_state_dict(timm_models.imagenet_backbone(self.card.model, file))

    def start_from(self, state: State, source: Card) -> int:
        by_class = [self.shortcut.local] if self.shortcut else []
        return transfer(self, self.features.backbone, self.head, by_class, state, source)

    def describe(self) -> str:
        return f"{super().describe()}, {len(self.priors_cxcywh):,} priors"

    def misfit(self, samples: Sequence[Sample]) -> str:
        return poor_coverage(self.card, self.levels, samples)

    def _measure_maps(self) -> tuple[list[Tensor], Tensor]:
        width, height = self.card.model.size
        self.features.eval()  # or the probe would enter BatchNorm's statistics
        try:
            with torch.no_grad():
                maps, last_map = self.features(torch.zeros(1, 3, height, width))
            return maps[self.card.model.skip_levels :], last_map
        except (RuntimeError, AssertionError) as error:
            raise UsageError(
                f"model.size {width}x{height} does not suit {self.card.model.backbone} "
                f"({first_line(error)}). Try the recipe's own size, or a multiple of 32."
            ) from None
        finally:
            self.features.train()
