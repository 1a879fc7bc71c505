"""Every setting of a run. The defaults are the paper's; docs/recipes.md explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ssdcli.core.kinds import Precision

MIN_TILE = 32

Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Side = Annotated[int, Field(ge=32, le=4096)]


def _width_and_height(size: Any) -> Any:
    if isinstance(size, str):
        sides = size.lower().split("x")
        return sides * 2 if len(sides) == 1 else sides
    return (size, size) if isinstance(size, int) else size


def _none_or_useful(tile: int) -> int:
    if tile and tile < MIN_TILE:
        raise ValueError(f"a tile needs at least {MIN_TILE} pixels, not {tile}; 0 is none")
    return tile


def _none_or_rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if values and (len(values) != 2 or values[0] >= values[1]):
        raise ValueError(f"it takes a low and a high value, such as [0, 4095], not {list(values)}")
    return values


def _auto_or_switch(value: Any) -> Any:
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(Section):
    # The pattern keeps out timm's "hf-hub:" and "local-dir:" names: a weights file must not fetch anything.
    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "vgg16.tv_in1k"
    size: Annotated[tuple[Side, Side], BeforeValidator(_width_and_height)] = (300, 300)
    keep_proportions: bool = False
    neck: Literal["paper", "extras", "fpn", "pan", "vit", "none"] = "paper"
    atrous: bool = True
    dilate_conv5: bool = False
    skip_levels: Natural = 0
    width: Annotated[int, Field(ge=8, le=2048)] = 256
    separable_levels: Natural = 0
    head_convs: Annotated[int, Field(ge=0, le=8)] = 0
    head_kernel: Literal[1, 3] = 3
    shared_head: bool = False
    shortcut: bool = False
    class_agnostic: bool = False
    value_range: Annotated[tuple[float, ...], AfterValidator(_none_or_rising)] = ()
    roi_head: Literal["none", "fc", "conv5", "linear", "position"] = "none"
    roi_map: Literal["conv4", "conv5"] = "conv4"
    roi_size: Annotated[int, Field(ge=1, le=14)] = 7
    class_boxes: bool = True
    proposals: Annotated[int, Field(ge=1, le=6000)] = 300

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.neck == "paper" and self.backbone.split(".")[0] != "vgg16":
            raise ValueError(f"neck 'paper' is built on vgg16. For {self.backbone}, set model.neck=extras")
        if self.shared_head and self.neck in ("paper", "extras"):
            raise ValueError("shared_head needs maps of one width. Set model.neck=fpn")
        necks = {"none": ("paper", "extras", "fpn", "pan", "vit"), "fc": ("none", "fpn")}
        if self.neck not in (allowed := necks.get(self.roi_head, ("none",))):
            raise ValueError(f"roi_head '{self.roi_head}' needs model.neck={' or '.join(allowed)}")
        if self.roi_head == "conv5" and self.roi_map == "conv5":
            raise ValueError("roi_head 'conv5' runs after conv4. Set model.roi_map=conv4")
        if self.dilate_conv5 and self.neck not in ("none", "extras"):
            raise ValueError("dilate_conv5 needs model.neck=none or extras")
        return self


class PriorConfig(Section):
    sizes: Annotated[list[Positive], Field(min_length=2, max_length=9)] = [30, 60, 111, 162, 213, 264, 315]
    ratios: list[list[Annotated[float, Field(gt=1)]]] = [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
    max_ratio: Annotated[float, Field(ge=1)] = 100
    extra_square_from: Natural = 0
    octaves: Annotated[list[Positive], Field(min_length=1)] = [1]
    shapes: list[Annotated[list[tuple[Positive, Positive]], Field(min_length=1)]] = []
    steps: list[Positive] = []
    shrink_below: Natural = 0
    centres: Literal["middle", "corner"] = "middle"
    clip: Literal["none", "sizes", "all"] = "none"
    variances: tuple[Positive, Positive] = (0.1, 0.2)

    @property
    def levels(self) -> int:
        return len(self.sizes) - 1

    @model_validator(mode="after")
    def _one_entry_a_level(self) -> Self:
        if len(self.shapes) not in (0, self.levels):
            raise ValueError(f"shapes needs a list for each of the {self.levels} levels, or none")
        if len(self.ratios) != self.levels or len(self.steps) not in (0, self.levels):
            raise ValueError(
                f"{len(self.sizes)} sizes make {self.levels} levels, but there are {len(self.ratios)} lists "
                f"of ratios and {len(self.steps)} steps. Give one for each level (steps may be [])"
            )
        return self


class AugmentConfig(Section):
    flip: Annotated[Literal[True, False, "auto"], BeforeValidator(_auto_or_switch)] = True
    colour: bool = True
    patch: bool = True
    min_patch: Annotated[float, Field(gt=0, le=1)] = 0.3
    zoom_out: Annotated[float, Field(ge=1, le=16)] = 4
    mosaic: Fraction = 0
    plain_end: Fraction = 0


class LossConfig(Section):
    matching: Literal["iou", "aligned"] = "iou"
    positive_iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    negative_iou: Fraction = 0.5
    ties: bool = False
    border: Literal["keep", "ignore"] = "keep"
    mining: Literal["hard", "ohem", "random", "none"] = "hard"
    negative_ratio: Positive = 3
    min_negatives: Natural = 16
    samples: Count = 256
    classification: Literal["softmax", "focal", "quality"] = "softmax"
    focal_alpha: Fraction = 0.25
    focal_gamma: NonNegative = 2
    regression: Literal["smooth_l1", "giou"] = "smooth_l1"
    smooth_l1_beta: NonNegative = 1
    box_weight: NonNegative = 1
    normaliser: Literal["positives", "samples", "locations"] = "positives"
    roi_proposals: Count = 2000
    roi_samples: Count = 128
    roi_mining: Literal["random", "ohem"] = "random"
    roi_box_weight: NonNegative = 1

    @property
    def background(self) -> bool:
        """Whether the network has a background class (softmax), or scores each class alone (sigmoid)."""
        return self.classification == "softmax"


class TrainConfig(Section):
    start: str = "imagenet"
    backbone_file: str = ""
    grow_to: Annotated[int, Field(ge=0, le=4096)] = 0
    steps: Natural = 120_000
    epochs: Natural = 0
    minutes: NonNegative = 0
    max_steps: Natural = 0
    batch_size: Count = 32
    micro_batch: Natural = 0
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    lr: Positive = 1e-3
    backbone_lr_factor: NonNegative = 1
    bias_lr_factor: Positive = 2
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegative = 5e-4
    schedule: Literal["step", "cosine", "hold"] = "step"
    milestones: list[Fraction] = [2 / 3, 5 / 6]
    warmup: NonNegative = 0  # a share of the run, or over 1 a number of steps
    clip_norm: NonNegative = 0
    average: Annotated[float, Field(ge=0, lt=1)] = 0
    freeze_stride: Natural = 0
    freeze_norm: bool = False
    reuse: Annotated[int, Field(ge=1, le=16)] = 1
    precision: Precision = Precision.AUTO
    validations: Count = 20
    checkpoint_seconds: NonNegative = 60
    batch_source: Literal["auto", "loader", "store"] = "loader"
    compile: bool = False
    workers: Annotated[int, Field(ge=-1)] = -1
    onnx_copy: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


class DetectConfig(Section):
    min_score: Fraction = 0.01
    per_class: Count = 400
    nms_iou: Fraction = 0.45
    max_detections: Count = 200
    clip_before_nms: bool = False
    tile: Annotated[int, AfterValidator(_none_or_useful)] = 0


class Recipe(Section):
    """What is wished for. Some values stand for "automatic"; a `Plan` has none of those."""

    name: str = "custom"
    model: ModelConfig = ModelConfig()
    priors: PriorConfig = PriorConfig()
    augment: AugmentConfig = AugmentConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    detect: DetectConfig = DetectConfig()

    @model_validator(mode="after")
    def _levels_exist(self) -> Self:
        if self.model.skip_levels >= self.priors.levels:
            raise ValueError(f"model.skip_levels must be under the number of levels, {self.priors.levels}")
        if self.model.neck == "paper" and self.priors.levels not in (6, 7):
            raise ValueError("the paper's network has 6 or 7 levels, so priors.sizes needs 7 or 8 entries")
        if self.train.batch_source == "store" and self.detect.tile:
            raise ValueError("train.batch_source=store does not support detect.tile. Set it to auto")
        if self.model.roi_head != "none" and not self.loss.background:
            raise ValueError("two stages need loss.classification=softmax")
        return self
