"""Bias correction (Nagel et al., 2019): takes out what rounding a convolution's weights adds on average.

After a ReLU no input is negative, so the rounding errors of a filter do not cancel. They shift its whole map.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from ssdcli.core.types import Array
from ssdcli.inference.backends.onnx import onnxruntime

WEIGHT_LEVELS = 64  # on each side of 0, in ONNX Runtime's reduced range


def correct_biases(model: onnx.ModelProto, nodes: Sequence[str], feeds: Iterable[dict[str, Array]]) -> None:
    """Changes the biases of the convolutions among `nodes`, ahead of their quantisation."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    convolutions = [
        node
        for node in model.graph.node
        if node.op_type == "Conv" and node.name in nodes and set(node.input[1:]) <= set(constants)
    ]
    means = _channel_means(model, sorted({node.input[0] for node in convolutions}), feeds)
    replaced = {name for node in convolutions for name in node.input[2:]}
    for node in convolutions:
        weight, *bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        corrected = sum(bias) + _lost_by_rounding(weight, means[node.input[0]])
        name = f"{node.name}.corrected_bias"  # its own: a shared head's layers see different maps
        model.graph.initializer.append(numpy_helper.from_array(corrected.astype(np.float32), name))
        del node.input[2:]
        node.input.append(name)
    for name in replaced.difference(*(node.input for node in model.graph.node)):
        model.graph.initializer.remove(constants[name])  # or the runtime warns of each


def _lost_by_rounding(weight: Array, input_mean: Array) -> Array:
    filters, inputs_of_group = weight.shape[:2]
    weight = weight.reshape(filters, inputs_of_group, -1)
    step = np.abs(weight).max(axis=(1, 2), keepdims=True).clip(min=1e-20) / WEIGHT_LEVELS
    error = (weight - np.round(weight / step) * step).sum(axis=2)
    by_group = input_mean.reshape(-1, inputs_of_group)
    return (error * by_group.repeat(filters // len(by_group), axis=0)).sum(axis=1)


def _channel_means(
    model: onnx.ModelProto, maps: list[str], feeds: Iterable[dict[str, Array]]
) -> dict[str, Array]:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in maps)
    session = onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    by_picture = [[x.mean(axis=(0, *range(2, x.ndim))) for x in session.run(maps, feed)] for feed in feeds]
    return {name: np.mean(own, axis=0) for name, *own in zip(maps, *by_picture, strict=True)}
