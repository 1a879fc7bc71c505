"""Any timm model as a backbone, and its ImageNet weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from ssdcli.config.schema import ModelConfig
from ssdcli.core.borrowed import quiet
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.wording import first_line, nearest
from ssdcli.models.backbones.rescaling import shorten_filters
from ssdcli.models.protocol import State

DOWNLOAD_REMEDY = (
    "Connect to huggingface.co, or download them elsewhere and pass --set train.backbone_file=FILE."
)


class LastBlocks(nn.Module):
    """A plain transformer's last three maps, through the final LayerNorm that `features_only` drops."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        if not hasattr(model, "pos_embed") or not hasattr(model, "blocks"):
            raise TypeError("it is no plain vision transformer. Set model.neck=pan")
        self.model, self.channels = model, [model.num_features] * 3

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.model.forward_intermediates(x, indices=3, norm=True, intermediates_only=True)

    def fit_positions(self, positions: Tensor, size: tuple[int, int]) -> Tensor:
        """The position embedding of this model's twin for an input of `size`, stretched to ours."""
        patches = self.model.patch_embed
        grid, their_grid = patches.grid_size, patches.dynamic_feat_size(size[::-1])
        tokens = positions.shape[1] - their_grid[0] * their_grid[1]
        return resample_abs_pos_embed(positions, grid, their_grid, tokens)


def create_backbone(config: ModelConfig, **options: Any) -> Any:
    """It gives a list of maps."""
    known = _pretrained_config(config)
    if known and known.fixed_input_size:  # a transformer builds its windows and positions for one size
        options["img_size"] = config.size[::-1]
    if config.dilate_conv5:
        options["output_stride"] = 16
    try:
        with quiet("timm"):
            if config.neck != "vit":
                return timm.create_model(config.backbone, features_only=True, **options)
            return LastBlocks(timm.create_model(config.backbone, num_classes=0, **options))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise _unusable(config, error) from None


def normalisation(config: ModelConfig) -> dict[str, tuple[float, ...]]:
    """The mean and deviation that the backbone was trained with, on a scale of 0 to 255."""
    known = _pretrained_config(config)
    return {name: tuple(255 * x for x in getattr(known, name)) for name in ("mean", "std") if known}


def imagenet_backbone(config: ModelConfig, file: str, remedy: str = DOWNLOAD_REMEDY) -> State:
    with _fetching(config, file, remedy) as options:
        backbone = create_backbone(config, **options)
    if timm.models.is_model_in_modules(config.backbone, ["resnet"]):
        shorten_filters(backbone)
    return backbone.state_dict()


def imagenet_classifier(config: ModelConfig, file: str) -> State:
    with _fetching(config, file) as options:
        return timm.create_model(config.backbone, **options).state_dict()


@contextmanager
def _fetching(config: ModelConfig, file: str, remedy: str = DOWNLOAD_REMEDY) -> Iterator[dict[str, Any]]:
    """Gives timm's options for weights by name, or from a local file."""
    if file and not Path(file).is_file():
        raise UsageError(f"train.backbone_file: there is no file {file}.")
    # `custom_load` would hand the file to loaders other than safetensors and weights-only torch.load.
    overlay = {"file": file, "custom_load": False} if file else None
    try:
        with quiet("timm"):  # it warns that the classifier's layers go unused
            yield {"pretrained": True, "pretrained_cfg_overlay": overlay}
    except Exception as error:  # the hub client and the file readers each have their own kinds
        if file:
            raise SsdError(f"{file} does not hold timm's weights for {config.backbone}.") from None
        raise SsdError(
            f"Cannot fetch the ImageNet weights of {config.backbone} ({first_line(error)}). {remedy}"
        ) from None


def _pretrained_config(config: ModelConfig) -> Any:
    architecture = config.backbone.split(".")[0]
    if not timm.is_model(architecture):
        match = nearest(architecture, timm.list_models())
        raise UsageError(
            f"timm has no model '{architecture}'." + (f" Did you mean '{match}'?" if match else "")
        )
    try:
        return timm.get_pretrained_cfg(config.backbone)
    except RuntimeError as error:
        raise _unusable(config, error) from None


def _unusable(config: ModelConfig, error: Exception) -> UsageError:
    return UsageError(f"model.backbone {config.backbone} cannot be used: {first_line(error)}")
