"""The operators that torch's exporter cannot translate, in ONNX's terms."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnxscript import opset18

import ssdcli.models.ops.survivors  # noqa: F401 (it registers the operator)

op: Any = opset18


def _survivors(boxes: Any, scores: Any, threshold: float) -> Any:
    by_class = op.Unsqueeze(scores, op.Constant(value_ints=[1]))
    everything = op.Shape(scores, start=1, end=2)
    kept = op.NonMaxSuppression(boxes, by_class, everything, op.Constant(value_float=threshold))
    zeros = op.Expand(op.Constant(value_float=0.0), op.Shape(by_class))
    ones = op.Expand(op.Constant(value_float=1.0), op.Shape(kept, start=0, end=1))
    mask = op.Squeeze(op.ScatterND(zeros, kept, ones), op.Constant(value_ints=[1]))
    return op.Cast(mask, to=onnx.TensorProto.BOOL)


def _roi_pool(x: Any, regions: Any, scale: float, height: int, width: int) -> Any:
    pooled = op.MaxRoiPool(x, regions, pooled_shape=(height, width), spatial_scale=scale)
    return pooled, op.Cast(pooled, to=onnx.TensorProto.INT32)  # only a gradient would use the second


def translations() -> dict[Callable, Callable]:
    table: dict[Callable, Callable] = {torch.ops.ssdcli.survivors.default: _survivors}
    if hasattr(torch.ops.torchvision, "roi_pool"):  # once a model has imported torchvision
        table[torch.ops.torchvision.roi_pool.default] = _roi_pool
    return table
