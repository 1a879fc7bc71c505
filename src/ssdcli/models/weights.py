"""The weights file: safetensors, with a `Card` as its metadata."""

import argparse
import pathlib
import types
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from ssdcli.config.card import METADATA_KEY, Card
from ssdcli.config.plan import BUILTIN_BY_BACKBONE
from ssdcli.core.atomic import write_file
from ssdcli.core.errors import SsdError
from ssdcli.formats.exports import is_exported
from ssdcli.models.build import build_model
from ssdcli.models.low_rank import merge_low_rank_updates
from ssdcli.models.protocol import Model, State
from ssdcli.models.rcnn.foreign import SIGN, convert_faster_rcnn
from ssdcli.models.ssd.foreign import convert_ssd

BACKBONE_PREFIX_KEY = "timm_backbone_prefix"
MAX_ZEROS = 0.2  # of the weights of convolutions and linear layers; training leaves next to none

# What training scripts save beside their tensors. Loading any of these runs no code.
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
PLAIN_DATA: list[Any] = [argparse.Namespace, types.SimpleNamespace, torch.torch_version.TorchVersion]
PLAIN_DATA += [(pathlib.PurePosixPath, f"{home}.PosixPath") for home in ("pathlib", "pathlib._local")]
PLAIN_DATA += [(pathlib.PureWindowsPath, f"{home}.WindowsPath") for home in ("pathlib", "pathlib._local")]
PLAIN_DATA += [_NUMPY_SCALAR, (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"), np.dtype]
PLAIN_DATA += [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]


def save_weights(path: Path, state: State, card: Card, backbone_prefix: str = "") -> None:
    """backbone_prefix: if given, `state` omits the tensors under it that equal timm's pretrained ones."""
    tensors = {name: value.detach().cpu().contiguous() for name, value in state.items()}
    metadata = card.metadata() | ({BACKBONE_PREFIX_KEY: backbone_prefix} if backbone_prefix else {})
    write_file(path, safetensors.torch.save(tensors, metadata))


def read_weights(path: Path) -> tuple[State, Card]:
    """From our own file, or from another project's checkpoint."""
    if is_exported(path):
        raise SsdError(f"{path} is an export: it can only detect and be scored. Pass its run folder.")
    if not path.exists():
        raise SsdError(
            f"{path} is another project's model: it can only detect, be scored and be a --teacher."
        )
    try:
        with safetensors.safe_open(path, "pt") as file:
            state, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    except safetensors.SafetensorError:
        state, card = _convert(read_torch_file(path), path)
    else:
        if METADATA_KEY in (metadata or {}):
            card = Card.from_metadata(metadata, path)
            state = _complete_state(state, card, metadata.get(BACKBONE_PREFIX_KEY), path)
        else:
            state, card = _convert(state, path)
    _require_sound(state, path)
    return state, card


def load_model(path: Path) -> Model:
    state, card = read_weights(path)
    model = build_model(card)
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise _create_mismatch_error(path) from None
    return model.eval()


def read_torch_file(path: Path) -> object:
    already_safe = torch.serialization.get_safe_globals()  # leaving the block would take those away too
    try:
        with torch.serialization.safe_globals([kind for kind in PLAIN_DATA if kind not in already_safe]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch raises many kinds, and its advice is to load unsafely
        raise SsdError(
            f"{path} is not a weights file that can be loaded safely. It is cut short, is something else, or "
            "holds Python objects. Copy it again, or have its author save a plain state dict."
        ) from None


def _complete_state(state: State, card: Card, backbone_prefix: str | None, path: Path) -> State:
    """Adds the timm tensors that the file omits, and merges its low-rank updates."""
    if backbone_prefix:
        from ssdcli.models.backbones.timm_models import imagenet_backbone

        if card.model.backbone not in BUILTIN_BY_BACKBONE:  # a user's file must not choose a download
            raise _create_mismatch_error(path)
        remedy = f"{path.stem} needs them once: connect to huggingface.co, or copy its cache to this machine."
        with torch.random.fork_rng(devices=[]):
            pretrained = imagenet_backbone(card.model, "", remedy)
        state = {backbone_prefix + name: value for name, value in pretrained.items()} | state
    try:
        return merge_low_rank_updates(state)
    except (KeyError, RuntimeError):
        raise _create_mismatch_error(path) from None


def _convert(checkpoint: object, path: Path) -> tuple[State, Card]:
    entries = checkpoint if isinstance(checkpoint, dict) else {}
    for wrapper in ("model", "state_dict", "model_state_dict"):
        if isinstance(entries.get(wrapper), dict):
            return _convert(entries[wrapper], path)
    theirs = {str(key).removeprefix("module."): x for key, x in entries.items() if torch.is_tensor(x)}
    return (convert_faster_rcnn if SIGN in theirs else convert_ssd)(theirs, path)


def _create_mismatch_error(path: Path) -> SsdError:
    return SsdError(f"The tensors in {path} do not fit the network that it describes. Copy it again.")


def _require_sound(state: State, path: Path) -> None:
    """A copy that broke off can have its full length, with zeros for the rest."""
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise SsdError(
            f"{path} holds weights that are not finite. Copy it again, or use an earlier checkpoint."
        )
    counts = np.array(
        [(int(x.count_nonzero()), x.numel()) for x in state.values() if x.ndim in (2, 4)] or [(1, 1)]
    )
    if not counts[:, 0].all() or counts[:, 0].sum() < (1 - MAX_ZEROS) * counts[:, 1].sum():
        raise SsdError(f"{path} is damaged: whole stretches of its weights are zero. Copy it again.")
