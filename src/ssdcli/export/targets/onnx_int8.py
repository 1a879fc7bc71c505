"""Static int8 quantisation of the network's convolutions. Decoding and NMS stay in floats."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx

from ssdcli.config.card import Card
from ssdcli.core.borrowed import environment, quiet
from ssdcli.core.images import read_picture
from ssdcli.core.types import Array, Sample
from ssdcli.export.targets.onnx import Form
from ssdcli.export.targets.onnx_rounding import correct_biases
from ssdcli.inference.backends import to_input
from ssdcli.inference.backends.exported import network_input

with environment(ORT_DISABLE_TELEMETRY="1"):
    from onnxruntime import quantization

CALIBRATION_PICTURES = 128


class _Photos(quantization.CalibrationDataReader):
    def __init__(self, samples: Sequence[Sample], card: Card, form: Form) -> None:
        chosen = samples[:: -(-len(samples) // CALIBRATION_PICTURES)]
        pixels = (
            to_input(read_picture(sample.path, card.model.size, card.model.value_range).pixels, card)[0]
            for sample in chosen
        )
        self.feeds = (
            {"images": network_input(one[None].repeat(form.batch or 1, axis=0), form.float_input)}
            for one in pixels
        )

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def quantize(model: onnx.ModelProto, samples: Sequence[Sample], card: Card, form: Form) -> onnx.ModelProto:
    # TensorRT takes only signed values around a zero point of 0, and biases in floats.
    symmetric = form.float_input
    inner = _inner_nodes(model.graph)
    correct_biases(model, inner, _Photos(samples, card, form).feeds)
    # It advises, on the root logger, a preprocessing step that the exporter has done.
    with quiet(""), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantization.quantize_static(
            model,
            path,
            _Photos(samples, card, form),
            per_channel=True,
            activation_type=quantization.QuantType.QInt8 if symmetric else quantization.QuantType.QUInt8,
            # x86 CPUs without VNNI add products in 16 bits. With 7-bit weights those cannot overflow, so the
            # file gives the same numbers on every CPU.
            reduce_range=True,
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
            nodes_to_quantize=inner,
            # The mean of each picture's extremes: one outlier would waste most of the 256 levels.
            extra_options={
                "CalibMovingAverage": True,
                "ActivationSymmetric": symmetric,
                "QuantizeBias": not symmetric,
            },
        )
        return onnx.load(path)


def _inner_nodes(graph: onnx.GraphProto) -> list[str]:
    """Nodes that feed a convolution. The predictors feed none: in 8 bits their scores would be coarse."""
    wanted, names = set(), []
    for node in reversed(graph.node):
        if inner := any(output in wanted for output in node.output):
            names.append(node.name)
        if inner or node.op_type == "Conv":
            wanted.update(node.input)
    return names
