import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from builders import write

from ssdcli import Detector, evaluate


@pytest.mark.parametrize("target", ["openvino", "ncnn"])
def test_a_folder_detects_like_its_run_and_carries_its_card(ssd, trained, shapes, exported, target):
    folder, picture = Path(shutil.copytree(exported(target=target), "out")), shapes / "JPEGImages/val00.jpg"
    ours, theirs = (Detector.load(weights)(picture, 0.01) for weights in (trained, folder))
    np.testing.assert_allclose(theirs.boxes, ours.boxes, atol=0.01)
    assert theirs.names == ours.names
    assert evaluate(shapes, folder / "model.bin").map == pytest.approx(evaluate(shapes, trained).map)
    facts = json.loads((folder / "model.json").read_text())
    assert (facts["classes"], facts["input_width"]) == (["blue", "red"], 96)
    assert facts["threshold"] == Detector.load(trained).card.threshold

    write("out/model.json", "\ufeff" + json.dumps(facts, indent=4).replace("\n", "\r\n"))
    assert Detector.load(folder).classes == ["blue", "red"]
    assert "is an export" in ssd("export", "--weights=out", code=1).err
    other = "--ncnn" if target == "openvino" else "--openvino"
    assert "never overwritten" in ssd("export", other, "--out=out", code=2).err
    write("out/model.bin", (folder / "model.bin").read_bytes()[:-4])
    assert "model.bin is not the file" in ssd("detect", "samples", "--weights=out", code=1).err
    assert "never overwritten" in ssd("export", f"--{target}", "--out=out", code=2).err


@pytest.mark.skipif(not find_spec("openvino"), reason="it is not installed")
def test_openvino_is_kept_from_reporting():
    script = "import sys, ssdcli.inference.backends.openvino; print('openvino_telemetry' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout.strip() == b"False"


def test_a_signal_is_handled_after_openvino_models_are_freed(exported):
    script = f"""
import gc, signal, ssdcli
first, second = (ssdcli.Detector.load({str(exported(target="openvino"))!r}) for _ in range(2))
del first; gc.collect()
del second; gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("heard"))
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout.strip() == b"heard"


def test_int8_with_a_float_input_keeps_tensorrts_rules(shapes, exported):
    path = exported(float_input=True, int8=True, dataset=shapes)
    graph = onnx.load(path).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    quantised = [node for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")]
    assert len(quantised) > 20 and graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    for node in quantised:
        scale, zero_point = (constants[name] for name in node.input[1:])
        assert zero_point.dtype == np.int8 and not zero_point.any() and (scale > 0).all()
        assert scale.size == 1 or (node.input[0] in constants and node.attribute[0].i == 0)
    assert all(constants[node.input[1]] <= 3840 for node in graph.node if node.op_type == "TopK")
    assert evaluate(shapes, path).map > 0.9


@pytest.mark.parametrize(
    "flags", ["--onnx --ncnn", "--ncnn --batch=2", "--openvino --out=a.onnx", "--openvino --opset=13"]
)
def test_flags_that_do_not_go_together(ssd, flags):
    assert flags.split()[0] in ssd("export", *flags.split(), code=2).err


def test_iou_replaces_the_models_own(ssd, trained, shapes, exported):
    def count(weights, iou):
        return len(Detector.load(weights, iou=iou)(shapes / "JPEGImages/val00.jpg", 0.1))

    assert count(trained, 0.99) == count(exported(nms=False), 0.99) > count(trained, None)
    assert "built in" in ssd("detect", "samples", "--weights", exported(), "--iou=0.9", code=2).err
