import argparse
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from builders import TINY_SETTINGS, network, write

from ssdcli import Detector
from ssdcli.core import classes
from ssdcli.core.errors import SsdError
from ssdcli.export.verify import probe_pictures
from ssdcli.models.weights import load_model, read_weights, save_weights
from ssdcli.zoo.locate import BUILTIN


@pytest.mark.parametrize("outputs", [21, 91])
def test_a_torchvision_checkpoint_gives_torchvisions_detections(outputs):
    torch.manual_seed(0)
    theirs = torchvision.models.detection.ssd300_vgg16(weights_backbone=None, num_classes=outputs).eval()
    unused = classes.COCO_UNUSED_IDS if outputs == 91 else []
    for layer in theirs.head.classification_head.module_list:
        layer.weight.data *= 0.1  # scores that are neither all equal nor all 1
        layer.bias.data.view(-1, outputs)[:, unused] = -3
    for layer in theirs.head.regression_head.module_list:
        layer.weight.data *= 0.1  # offsets of the size that trained networks give
    torch.save(theirs.state_dict(), "theirs.pth")
    pixels = probe_pictures((300, 300))[:2]
    with torch.no_grad():
        expected = theirs(list(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255))
    detector = Detector.load("theirs.pth", "cpu", "float32")
    ids = np.setdiff1d(np.arange(1, outputs), unused)
    for picture, wanted in zip(pixels, expected, strict=True):
        ours = detector(picture, threshold=0.01)
        assert len(ours) == len(wanted["scores"]) > 50
        np.testing.assert_allclose(ours.scores, wanted["scores"], atol=1e-3)
        rows = np.column_stack([ours.boxes, ours.scores, ids[ours.labels]])
        table = np.column_stack([wanted["boxes"], wanted["scores"], wanted["labels"]])
        assert np.abs(rows[:, None] - table).max(axis=2).min(axis=1).max() < 1e-3  # near ties may swap


@pytest.mark.parametrize(
    ("project", "recipe", "count", "smallest"),
    [
        ("amdegroot", "ssd300", 20, 30),
        ("amdegroot", "ssd300", 3, 21),
        ("lufficc", "ssd300", 80, 21),
        ("lufficc", "ssd512", 20, 35.84),
    ],
)
def test_other_projects_checkpoints(project, recipe, count, smallest):
    ours = network(recipe, classes=map(str, range(count))).state_dict()
    vgg, l2, extras, loc, conf = {
        "amdegroot": ("vgg", "L2Norm", "extras", "loc", "conf"),
        "lufficc": (
            *("backbone.vgg", "backbone.l2_norm", "backbone.extras"),
            *("box_head.predictor.reg_headers", "box_head.predictor.cls_headers"),
        ),
    }[project]

    def rename(key):
        key = key.replace("features.backbone", vgg).replace("features.l2_norm", l2)
        key = re.sub(
            r"features.extras.(\d).(\d)", lambda m: f"{extras}.{2 * int(m[1]) + int(m[2]) // 2}", key
        )
        return re.sub(
            r"head.(boxes|classes).(\d).0", lambda m: f"{loc if m[1] == 'boxes' else conf}.{m[2]}", key
        )

    theirs = {rename(key): value for key, value in ours.items()}
    torch.save({"model": theirs, "iteration": 5} if project == "lufficc" else theirs, "theirs.pth")
    state, card = read_weights(Path("theirs.pth"))
    torch.testing.assert_close(state, dict(ours))
    assert (card.priors.sizes[0], card.priors.clip, card.mean, card.std) == (
        smallest,
        "all",
        (123, 117, 104),
        (1, 1, 1),
    )
    assert card.classes == {20: classes.VOC, 80: classes.COCO, 3: ["class 1", "class 2", "class 3"]}[count]


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_files_that_are_no_weights(trained):
    torch.save({"model": Touches()}, "code.pth")
    torch.save({"fc.weight": torch.ones(1)}, "other.pth")
    write("page.pth", "<html>Not found</html>")
    write("cut.safetensors", (trained / "best.safetensors").read_bytes()[:-100])
    write("cut.onnx", b"\x08\x07\x12")
    for name in ("code.pth", "other.pth", "page.pth", "cut.safetensors", "cut.onnx", "missing"):
        with pytest.raises(SsdError, match=name) as error:
            Detector.load(name)
        assert "weights_only" not in str(error.value)
    assert not Path("touched").exists()


def test_a_weights_file_stands_alone_and_knows_its_format():
    model, path = network("lite", *TINY_SETTINGS, classes=["no", "猫"]), Path("w.safetensors")
    save_weights(path, model.state_dict(), model.card)
    loaded = load_model(path)
    assert loaded.card == model.card
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
    safetensors.torch.save_file(model.state_dict(), path, {"ssd": json.dumps({"format": 99})})
    with pytest.raises(SsdError, match="Upgrade"):
        load_model(path)


@pytest.mark.parametrize("shortcut", ["false", "true"])
@pytest.mark.parametrize("classification", ["softmax", "quality"])
def test_fine_tuning_keeps_the_rows_of_known_classes(classification, shortcut):
    settings = [*TINY_SETTINGS, f"loss.classification={classification}", "priors.extra_square_from=0"]
    settings.append(f"model.shortcut={shortcut}")
    old, new = (
        network("lite", *settings, classes=["cat", "dog"]),
        network("lite", *settings, classes=["Dog", "x", "y"]),
    )
    for parameter in old.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1
    assert new.start_from(old.state_dict(), old.card) == 1
    images, first = torch.from_numpy(probe_pictures((96, 96))), int(classification == "softmax")
    (before, boxes_before), (after, boxes_after) = old(images), new(images)
    torch.testing.assert_close(after[..., : first + 1], before[..., [*range(first), first + 1]])
    torch.testing.assert_close(boxes_after, boxes_before)


def test_new_priors_start_with_the_boxes_of_the_most_similar_old_ones():
    old = network("lite", *TINY_SETTINGS, "priors.shapes=[[[8,30],[30,8]],[[64,64]],[[99,99]],[[99,99]]]")
    shapes = "priors.shapes=[[[40,9],[7,20],[9,50]],[[50,70]],[[99,99]],[[99,99]]]"
    new = network("lite", *TINY_SETTINGS, shapes, "priors.variances=[0.1,0.2]")
    for parameter in old.head.parameters():
        parameter.data += torch.randn_like(parameter) * 0.02
    assert new.start_from(old.state_dict(), old.card) == 2
    images, cells = torch.from_numpy(probe_pictures((96, 96))), 12 * 12
    from_priors = [2 * cell + shape for cell in range(cells) for shape in (1, 0, 0)]
    from_priors += range(2 * cells, len(old.priors_cxcywh))
    before, after = (one.predict(images) for one in (old, new))
    torch.testing.assert_close(after, [x[:, from_priors] for x in before])


@pytest.mark.backbone("vgg16.tv_in1k")
def test_fc6_and_fc7_are_subsampled_from_the_classifier():
    model, vgg = network("ssd300"), timm.create_model("vgg16.tv_in1k", pretrained=True)
    model.load_imagenet()
    layers = model.features.backbone
    assert torch.equal(layers[28].weight, vgg.features[28].weight)
    assert layers[31].weight[5, 7, 1, 2] == vgg.pre_logits.fc1.weight[20, 7, 3, 6]
    assert layers[33].weight[5, 7] == vgg.pre_logits.fc2.weight[20, 28]
    assert layers[33].bias[9] == vgg.pre_logits.fc2.bias[36]


def test_a_backbone_from_a_local_file():
    source, model = timm.create_model("test_resnet"), network("lite", *TINY_SETTINGS)
    safetensors.torch.save_file(source.state_dict(), "backbone.safetensors")
    model.load_imagenet("backbone.safetensors")
    ours, theirs = (net.layer4[0].conv1.weight for net in (model.features.backbone, source))
    torch.testing.assert_close(ours / ours.norm(), theirs / theirs.norm())  # long filters are shortened


def test_a_backbone_that_cannot_be_fetched_is_an_error():
    with pytest.raises(SsdError, match="backbone_file"):
        network("lite", *TINY_SETTINGS).load_imagenet()


def test_a_checkpoint_may_hold_its_scripts_arguments():
    theirs = torchvision.models.detection.ssd300_vgg16(weights_backbone=None, num_classes=3).state_dict()
    extras = {
        "args": argparse.Namespace(lr=0.1, data=Path("voc")),
        "map": np.float64(0.5),
        "torch": torch.__version__,
    }
    torch.save({"model": theirs, **extras}, "theirs.pth")
    assert read_weights(Path("theirs.pth"))[1].classes == ["class 1", "class 2"]


def test_damaged_weights_do_not_detect(ssd, trained):
    state, card = read_weights(trained / "best.safetensors")
    content = (trained / "best.safetensors").read_bytes()
    write("zeroed.safetensors", content[: len(content) // 2].ljust(len(content), b"\0"))
    state["head.boxes.0.0.bias"][0] = torch.nan
    save_weights(Path("nan.safetensors"), state, card)
    assert "are zero" in ssd("detect", "samples", "--weights=zeroed.safetensors", code=1).err
    assert "not finite" in ssd("detect", "samples", "--weights=nan.safetensors", code=1).err


@pytest.mark.parametrize("entries", [{"ssd"}, {"ssd", "classes"}])
def test_an_export_with_a_shortened_class_list(ssd, entries):
    model = onnx.load(BUILTIN.with_suffix(".onnx"))
    for entry in model.metadata_props:
        if entry.key in entries:
            entry.value = re.sub(r'"bicycle".*?"toothbrush"', '"bicycle"', entry.value, count=1)
    onnx.save(model, "short.onnx")
    assert "do not fit its network" in ssd("detect", "samples", "--weights=short.onnx", code=1).err
