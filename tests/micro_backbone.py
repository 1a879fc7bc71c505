"""A timm backbone of a few thousand parameters, which keeps the files under released/ small."""

from timm.models import ResNet, build_model_with_cfg, register_model
from timm.models.resnet import BasicBlock


@register_model
def micro_resnet(pretrained=False, **options):
    shape = {"layers": (1, 1, 1, 1), "channels": (8, 16, 16, 16), "stem_width": 8, "stem_type": "deep"}
    return build_model_with_cfg(ResNet, "micro_resnet", pretrained, block=BasicBlock, **shape, **options)
