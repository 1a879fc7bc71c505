"""Older operator sets, for edge compilers. torch's exporter quietly stays at 18 when it cannot go lower."""

import numpy as np
import onnx

from ssdcli.core.errors import UsageError
from ssdcli.core.wording import first_line

# Attributes that later operator sets added, with the values at which they change nothing.
NEUTRAL = {"antialias": 0, "keep_aspect_ratio_policy": b"stretch", "training_mode": 0}
NEUTRAL |= {"noop_with_empty_axes": 0, "start": 0}


def lower_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Our graphs use the operators only in ways that set 13 has too, but spelt in the newer way."""
    graph, nodes = model.graph, []
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        inputs, outputs = list(node.input), list(node.output)
        if node.op_type == "Shape" and "end" in values:
            places = onnx.numpy_helper.from_array(
                np.arange(values["start"], values["end"]), f"{node.name}_places"
            )
            graph.initializer.append(places)
            nodes.append(onnx.helper.make_node("Shape", inputs, [f"{node.name}_all"]))
            nodes.append(onnx.helper.make_node("Gather", [f"{node.name}_all", places.name], outputs))
            continue
        if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and inputs[-1] in constants:
            values["axes"] = onnx.numpy_helper.to_array(constants[inputs.pop()]).tolist()
        values = {
            name: value
            for name, value in values.items()
            if NEUTRAL.get(name) != value and name != "allowzero"
        }
        nodes.append(onnx.helper.make_node(node.op_type, inputs, outputs, node.name, **values))
    del graph.node[:]
    graph.node.extend(nodes)
    model.opset_import[0].version, model.ir_version = opset, 8
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        raise UsageError(
            f"This network cannot be written in opset {opset} ({first_line(error)}). Try 18."
        ) from None
    return model
