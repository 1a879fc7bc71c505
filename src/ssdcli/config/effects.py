"""A setting that someone typed has its effect, or is refused."""

from collections.abc import Callable, Iterable

from ssdcli.config.schema import Recipe
from ssdcli.core.errors import UsageError

# Keys that count only under a condition: that condition in words, and as a test.
CONDITIONS: list[tuple[str, str, Callable[[Recipe], object]]] = [
    ("model.atrous", "model.neck=paper", lambda r: r.model.neck == "paper"),
    ("model.width", "a model.neck other than paper or none", lambda r: r.model.neck not in ("paper", "none")),
    (
        "model.roi_size model.class_boxes model.proposals priors.centres loss.roi_proposals loss.roi_samples "
        "loss.roi_mining loss.roi_box_weight",
        "a model.roi_head",
        lambda r: r.model.roi_head != "none",
    ),
    ("model.roi_map", "model.neck=none", lambda r: r.model.neck == "none"),
    (
        "model.separable_levels model.head_convs model.head_kernel model.shared_head model.shortcut",
        "model.roi_head=none",
        lambda r: r.model.roi_head == "none",
    ),
    (
        "model.separable_levels",
        "a model.neck other than paper, or model.head_convs",
        lambda r: r.model.neck != "paper" or r.model.head_convs,
    ),
    (
        "priors.ratios priors.max_ratio priors.extra_square_from priors.octaves priors.shrink_below",
        "priors.shapes=[]",
        lambda r: not r.priors.shapes,
    ),
    ("augment.min_patch", "augment.patch=true", lambda r: r.augment.patch),
    (
        "loss.positive_iou loss.negative_iou loss.ties",
        "loss.matching=iou",
        lambda r: r.loss.matching == "iou",
    ),
    ("loss.negative_ratio loss.min_negatives", "loss.mining=hard", lambda r: r.loss.mining == "hard"),
    (
        "loss.samples",
        "loss.mining=ohem or random",
        lambda r: r.loss.mining in ("ohem", "random") or r.loss.normaliser == "locations",
    ),
    ("loss.focal_alpha", "loss.classification=focal", lambda r: r.loss.classification == "focal"),
    ("loss.focal_gamma", "loss.classification=focal or quality", lambda r: not r.loss.background),
    ("loss.smooth_l1_beta", "loss.regression=smooth_l1", lambda r: r.loss.regression == "smooth_l1"),
    ("train.milestones", "train.schedule=step", lambda r: r.train.schedule == "step"),
    ("train.max_steps", "train.schedule=hold", lambda r: r.train.schedule == "hold"),
    ("train.reuse", "train.freeze_stride=32", lambda r: r.train.freeze_stride >= 32),
    ("train.workers", "train.batch_source=loader", lambda r: r.train.batch_source != "store"),
    ("train.backbone_file", "--weights imagenet", lambda r: r.train.start in ("imagenet", "auto")),
    (
        "train.grow_to",
        "a value over model.size",
        lambda r: not r.train.grow_to or r.train.grow_to > max(r.model.size),
    ),
]


def refuse_idle_settings(recipe: Recipe, base: Recipe, typed: Iterable[str]) -> None:
    """`typed` are the keys that were named. Those that repeat the value in `base` ask for nothing."""
    wished, usual = recipe.model_dump(), base.model_dump()
    for key in sorted(typed):
        section, _, name = key.partition(".")
        for keys, condition, holds in CONDITIONS:
            if key in keys.split() and not holds(recipe) and wished[section][name] != usual[section][name]:
                raise UsageError(
                    f"{key} would have no effect: it needs {condition}. Change that, or leave it out."
                )
