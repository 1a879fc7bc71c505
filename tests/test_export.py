import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from builders import TINY, TINY_SETTINGS, network

from ssdcli import Detector
from ssdcli.core.errors import SsdError
from ssdcli.core.images import Picture
from ssdcli.export import build
from ssdcli.export.targets import onnx_int8 as quantize
from ssdcli.export.targets.onnx import Form, network_graph
from ssdcli.export.verify import probe_pictures, verify_detections
from ssdcli.inference.backends.onnx import OnnxBackend
from ssdcli.models.weights import load_model, read_weights, save_weights
from ssdcli.zoo.locate import BUILTIN, SAMPLES


@pytest.mark.parametrize("form", [{}, {"nms": False}])
def test_an_export_is_one_file_that_agrees_with_its_run(ssd, trained, shapes, exported, form):
    assert sorted(path.name for path in exported(**form).parent.iterdir()) == [
        "model.onnx",
        "model.onnx.json",
    ]
    shutil.copy(exported(**form), ".")
    onnx.checker.check_model("model.onnx", full_check=True)
    assert b"site-packages" not in Path("model.onnx").read_bytes()

    session = onnxruntime.InferenceSession("model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["classes"]), metadata["input_width"]) == (["blue", "red"], "96")
    outputs = session.run(None, {"images": np.zeros((3, 96, 96, 3), np.uint8)})
    found = {spec.name: value.shape for spec, value in zip(session.get_outputs(), outputs, strict=True)}
    with_nms = {"boxes": (3, 200, 4), "scores": (3, 200), "labels": (3, 200)}
    assert found == ({"boxes": (3, 193, 4), "scores": (3, 193, 2)} if form else with_nms)

    picture = shapes / "JPEGImages/val00.jpg"
    ours, theirs = (
        Detector.load(weights)(picture, 0.01) for weights in (trained / "last.safetensors", "model.onnx")
    )
    np.testing.assert_allclose(theirs.boxes, ours.boxes, atol=0.01)
    np.testing.assert_array_equal(theirs.labels, ours.labels)
    scores = [
        ssd("eval", "--dataset", shapes, "--weights", weights).out for weights in (trained, "model.onnx")
    ]
    assert scores[0] == scores[1]


def test_an_export_that_differs_is_caught():
    model = network("lite", *TINY_SETTINGS, "detect.min_score=0.001")
    backend = build.build_export(model, Path("x.onnx")).backend
    assert verify_detections(model, backend) < 1e-4
    model.head.boxes[0][0].bias.data += 0.1
    with pytest.raises(SsdError, match="not kept"):
        verify_detections(model, backend)


def scores_of(ssd, shapes, weights):
    ssd("eval", "--dataset", shapes, "--weights", weights, "--out", "scores.json")
    return json.loads(Path("scores.json").read_text())["map"]


def test_a_fixed_batch_and_an_old_opset(ssd, trained, shapes):
    told = ssd("export", "--onnx", "--weights", trained, "--batch", 3, "--opset", 13, "--dataset", shapes).out
    model = onnx.load("model.onnx")
    assert (model.opset_import[0].version, model.graph.input[0].type.tensor_type.shape.dim[0].dim_value) == (
        13,
        3,
    )
    assert "drift of +0.0000" in told
    assert scores_of(ssd, shapes, "model.onnx") == pytest.approx(scores_of(ssd, shapes, trained))


def test_int8_is_small_scored_and_refused_past_the_limit(ssd, trained, shapes, monkeypatch):
    arguments = "export", "--onnx", "--weights", trained, "--int8"
    assert "--dataset" in ssd(*arguments, code=2).err
    ssd(*arguments, "--dataset", shapes)
    assert Path("model.onnx").stat().st_size < 0.5 * (trained / "best.safetensors").stat().st_size
    assert scores_of(ssd, shapes, "model.onnx") > 0.9
    monkeypatch.setattr(
        quantize, "read_picture", lambda *_: Picture(np.full((9, 9, 3), 115, np.uint8), (9, 9))
    )
    assert "not kept" in ssd(*arguments, "--dataset", shapes, "--out", "bad.onnx", code=1).err
    assert not Path("bad.onnx").exists()


def test_corrected_biases_bring_int8_nearer_to_the_floats(capfd, monkeypatch):
    model = load_model(BUILTIN).eval()
    graph = network_graph(model, Form(nms=False)).SerializeToString()
    photos = [SimpleNamespace(path=path) for path in sorted(SAMPLES.glob("*.jpg"))]
    feed = {"images": probe_pictures(model.card.model.size)}

    def scores(content):
        return onnxruntime.InferenceSession(content).run(None, feed)[1]

    def measure_error(is_corrected):
        """With only the weights rounded: on three images, the rounding of activations would hide it."""
        rounded = onnx.load_from_string(graph)
        names = quantize._inner_nodes(rounded.graph)
        if is_corrected:
            quantize.correct_biases(rounded, names, [{"images": image[None]} for image in feed["images"]])
        inputs = {
            node.input[1] for node in rounded.graph.node if node.op_type == "Conv" and node.name in names
        }
        for tensor in (tensor for tensor in rounded.graph.initializer if tensor.name in inputs):
            weight = onnx.numpy_helper.to_array(tensor)
            step = np.abs(weight).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-20) / 64
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.round(weight / step) * step, tensor.name))
        return np.linalg.norm(scores(rounded.SerializeToString()) - scores(graph))

    assert measure_error(True) < 0.85 * measure_error(False)
    quantize.quantize(onnx.load_from_string(graph), photos, model.card, Form(nms=False))
    assert not capfd.readouterr().err


def test_a_finished_run_has_a_copy_that_stands_in_only_for_its_weights(ssd, trained, shapes):
    ssd("train", "--dataset", shapes, *TINY, "--epochs=1", "--set=train.onnx_copy=true", "--out=run")
    assert isinstance(Detector.load("run", "cpu").backend, OnnxBackend)
    shutil.copy(trained / "best.safetensors", "run")
    assert not isinstance(Detector.load("run", "cpu").backend, OnnxBackend)


def test_broken_boxes_are_caught_in_a_model_that_detects_nothing(monkeypatch):
    model = network("lite", *TINY_SETTINGS, "detect.min_score=0.9")

    def broken(*arguments):
        graph = network_graph(*arguments)
        model.head.boxes[0][0].bias.data += 0.1
        return graph

    monkeypatch.setattr(build, "network_graph", broken)
    with pytest.raises(SsdError, match="before NMS"):
        build.build_export(model, Path("x.onnx"))


def test_an_export_tells_of_its_tiles_and_not_of_its_photos(ssd, trained):
    state, card = read_weights(trained / "best.safetensors")
    save_weights(Path("w.safetensors"), state, card.with_detect(tile=112))
    assert "tiles of 112 pixels" in ssd("export", "--weights=w.safetensors").err
    content = Path("model.onnx").read_bytes()
    assert b"tiles of 112 pixels" in content and card.training.digests
    assert not any(digest.encode() in content for digest in card.training.digests)
    assert "tiles of 112" in json.loads(Path("model.onnx.json").read_text())["tiling"]
