"""Where a model runs, in which precision, and how to make it fast there."""

import re
import shutil

import torch
from torch import Tensor, nn

from ssdcli.core.errors import UsageError
from ssdcli.core.kinds import Precision
from ssdcli.core.wording import first_line
from ssdcli.models.protocol import Model

CPU_ACTIVATION_BYTES = 2**31  # a laptop has other things to hold
LIGHT_PARAMETERS = 8_000_000
# Turing cards without tensor cores. float16 gains little there, and cuDNN gives NaN in it.
_NO_HALF = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|MX[45]50")


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        has_cuda = torch.cuda.is_available() and _has_kernels(torch.device("cuda"))
        name = "cuda" if has_cuda else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{name}" if name.isdigit() else name)
        if device.type not in ("cpu", "cuda", "mps"):
            raise RuntimeError("not supported")
        if device.type == "cuda" and torch.cuda.is_available() and not _has_kernels(device):
            raise UsageError(f"Cannot use device '{name}'. {_wrong_build(device)}")
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError) as error:
        reason = first_line(error).split(". ")[0]
        raise UsageError(
            f"Cannot use device '{name}' ({reason}). Try auto, cpu, cuda, cuda:1 or mps."
        ) from None
    return device


def idle_gpu() -> str:
    """Why "auto" does not use this machine's NVIDIA card, if it has one."""
    if torch.cuda.is_available():
        return "" if _has_kernels(torch.device("cuda")) else _wrong_build(torch.device("cuda"))
    if shutil.which("nvidia-smi") and not torch.version.cuda:  # PyPI's build for Windows
        return "There is an NVIDIA driver, but this torch is built without CUDA. See pytorch.org."
    return ""


def _has_kernels(device: torch.device) -> bool:
    """A binary serves later cards of its own generation, and PTX ("compute") serves any later card."""
    own = torch.cuda.get_device_capability(device)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(  # ROCm names its builds in another way
        (int(major), int(minor)) <= own and (kind == "compute" or int(major) == own[0])
        for kind, major, minor in builds
    )


def _wrong_build(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device)
    return f"This build of torch has no kernels for the {name}. Install one that has, from pytorch.org."


def pick_precision(device: torch.device, wish: Precision = Precision.AUTO) -> Precision:
    """Half precision where the hardware has it. Emulated, it is slower than float32."""
    if wish != Precision.AUTO:
        return wish
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        has_float16 = major == 7 and not _NO_HALF.search(torch.cuda.get_device_name(device))
        return Precision.BFLOAT16 if major >= 8 else Precision.FLOAT16 if has_float16 else Precision.FLOAT32
    has_bfloat16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return Precision.BFLOAT16 if has_bfloat16 else Precision.FLOAT32


def detection_precision(model: Model, device: torch.device, wish: Precision) -> Precision:
    """A light model gains too little from bfloat16 on a CPU to be worth any drift from its export."""
    is_light = sum(parameter.numel() for parameter in model.parameters()) < LIGHT_PARAMETERS
    spare = wish == Precision.AUTO and device.type == "cpu" and is_light
    return Precision.FLOAT32 if spare else pick_precision(device, wish)


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    half = precision != Precision.FLOAT32
    return torch.autocast(device.type, getattr(torch, precision) if half else None, enabled=half)


def pictures_that_fit(model: Model, device: torch.device, precision: Precision) -> int:
    """In one pass of training. At least 2, for BatchNorm."""
    return max(int(_get_usable_bytes(device) // _estimate_image_bytes(model, precision)), 2)


def estimate_spare_bytes(model: Model, device: torch.device, precision: Precision, micro_batch: int) -> float:
    """Returns the device memory that training leaves for images, with a margin of twice the activations."""
    return _get_usable_bytes(device) - 2 * micro_batch * _estimate_image_bytes(model, precision)


def _get_usable_bytes(device: torch.device) -> float:
    return torch.cuda.mem_get_info(device)[0] * 0.7 if device.type == "cuda" else CPU_ACTIVATION_BYTES


def _estimate_image_bytes(model: Model, precision: Precision) -> int:
    """Returns the memory of one image's activations, with their gradients and workspace."""
    values = []
    leaves = (layer for layer in model.modules() if list(layer.parameters(recurse=False)))
    hooks = [layer.register_forward_hook(lambda _, __, out: values.append(_size(out))) for layer in leaves]
    with torch.no_grad():
        model.eval().predict(blank_input(model))
    for hook in hooks:
        hook.remove()
    return 3 * sum(values) * getattr(torch, precision).itemsize


def blank_input(model: Model, pictures: int = 1) -> Tensor:
    width, height = model.card.model.size
    return torch.zeros(pictures, height, width, 3, dtype=torch.uint8, device=next(model.parameters()).device)


def _size(output: object) -> int:
    return output.numel() if isinstance(output, Tensor) else 0


def as_channels_first(x: Tensor) -> Tensor:
    """From (batch, height, width, channels). The memory layout stays channels-last."""
    return x.permute(0, 3, 1, 2)


def place(model: nn.Module, device: torch.device) -> None:
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
