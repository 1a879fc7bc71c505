"""The image store, and the batch source that renders from it."""

import dataclasses
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import TINY, photo, plan_for, sample
from PIL import Image

from ssdcli import SsdError
from ssdcli.core.images import read_picture
from ssdcli.inference.backends import to_input
from ssdcli.models.protocol import Batch
from ssdcli.models.weights import read_weights
from ssdcli.training import fitting
from ssdcli.training.batch_source import select_batch_keys
from ssdcli.training.color import ColorLimits, create_color_matrices
from ssdcli.training.image_store import ImageStore
from ssdcli.training.loader import LoaderBatchSource
from ssdcli.training.store_source import StoreBatchSource
from ssdcli.training.targets import StaticPadding

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
FILL = (0.0, 0.0, 0.0)


def create_samples(count=6):
    """Image i has one rectangle, with label i % 3, in the pure color of that channel."""
    rng, samples = np.random.default_rng(0), []
    for index in range(count):
        width, height = rng.integers(60, 400, 2).tolist()
        x1, y1, x2, y2 = (
            rng.uniform([0.1, 0.1, 0.6, 0.6], [0.3, 0.3, 0.9, 0.9]) * [width, height, width, height]
        ).astype(int)
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[y1:y2, x1:x2, index % 3] = 255
        Image.fromarray(pixels).save(f"{index}.png")
        annotated = sample([[x1, y1, x2, y2]], [index % 3], size_wh=(width, height))
        samples.append(dataclasses.replace(annotated, path=Path(f"{index}.png")))
    return samples


def create_batch(samples, settings=(), kind="resident", device="cpu", is_plain=False, keys=None):
    plan = plan_for(
        "lite", settings=["model.size=96x64", "augment.colour=false", "train.batch_size=48", *settings]
    )
    store, device = ImageStore.for_recipe(samples, plan, is_training=True), torch.device(device)
    if kind == "loader":
        source = LoaderBatchSource(samples, plan, FILL, store, device)
    else:
        pixels = store.upload_pixels(device) if kind == "resident" else None
        source = StoreBatchSource(samples, plan, FILL, store, device, pixels)
    (inputs,) = source.iterate_inputs(iter([keys or select_batch_keys(len(samples), 48, 0, 0, is_plain)]))
    return Batch(*(field.cpu() for field in source.create_batch(*(tensor.to(device) for tensor in inputs))))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["resident", "loader"])
@pytest.mark.parametrize(
    "settings", [["augment.mosaic=0"], ["augment.mosaic=1"], ["model.keep_proportions=true"]]
)
def test_boxes_follow_pixels(kind, settings, device):
    batch, box_count = create_batch(create_samples(), settings, kind, device), 0
    for image, boxes, labels in zip(
        batch.images, batch.boxes * torch.tensor([96, 64] * 2), batch.labels, strict=True
    ):
        for box, label in zip(boxes[labels >= 0], labels[labels >= 0], strict=True):
            x1, y1, x2, y2 = (box + torch.tensor([1.5, 1.5, -1.5, -1.5])).round().int().clamp(min=0).tolist()
            assert (image[y1:y2, x1:x2, label] > 127).all()
            box_count += 1
        if settings == ["augment.mosaic=0"] and labels[0] >= 0:
            rows, columns = image[..., labels[0]].gt(127).nonzero().T
            extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert boxes[0].tolist() == pytest.approx(list(map(int, extent)), abs=1.5)
    assert box_count > (150 if settings == ["augment.mosaic=1"] else 35)


@pytest.mark.parametrize("letterbox", ["false", "true"])
def test_plain_inputs_are_those_of_detection(letterbox):
    samples = [
        dataclasses.replace(sample([[12, 8, 48, 40]], size_wh=(128, 64)), path=photo("a.png", (128, 64)))
    ]
    settings = ["augment.colour=true", "augment.mosaic=1", f"model.keep_proportions={letterbox}"]
    batch = create_batch(samples, settings, is_plain=True)
    card = dataclasses.make_dataclass("Card", ["model", "mean"])(
        plan_for("lite", settings=["model.size=96x64", *settings]).model, FILL
    )
    expected, (_, height) = to_input(read_picture(samples[0].path).pixels, card)
    assert np.abs(batch.images.numpy().astype(int) - expected).max() <= 1
    assert batch.boxes[0, 0].tolist() == pytest.approx(
        [12 / 128, height / 8 / 64, 48 / 128, 5 * height / 8 / 64]
    )


@pytest.mark.parametrize("device", DEVICES)
def test_streamed_batches_equal_resident_ones(device):
    samples = create_samples()
    samples += samples[:2]  # a repeated file is stored once
    resident, streamed = (
        create_batch(samples, ["augment.colour=true"], kind, device) for kind in ("resident", "streamed")
    )
    assert all(map(torch.equal, resident, streamed))


def test_an_input_depends_only_on_its_key():
    samples, keys = create_samples(), select_batch_keys(6, 48, 0, 0)
    whole, half = (create_batch(samples, keys=subset).images for subset in (keys, keys[1::2]))
    assert torch.equal(whole[1::2], half)
    assert len({image.numpy().tobytes() for image in whole}) > 40


@pytest.mark.parametrize(("flip", "expected"), [("true", {0.0, 0.75}), ("false", {0.0})])
def test_flips_follow_the_setting(flip, expected):
    samples = [dataclasses.replace(sample([[0, 0, 30, 80]], size_wh=(120, 80)), path=photo("a.png"))]
    settings = [f"augment.flip={flip}", "augment.mosaic=0", "augment.patch=false", "augment.zoom_out=1"]
    assert set(create_batch(samples, settings).boxes[:, 0, 0].tolist()) == expected


def test_ignore_regions_and_unlabeled_classes_reach_the_batch():
    masks = [np.array([False, True, True]), np.array([True, False, True]), None]
    samples = [
        dataclasses.replace(item, unlabelled=masks[index % 3], crowd=np.array([index % 3 == 2]))
        for index, item in enumerate(create_samples())
    ]
    batch = create_batch(samples, ["augment.mosaic=1"])
    for image, labels, crowds, unlabeled in zip(
        batch.images, batch.labels, batch.crowds, batch.unlabelled, strict=True
    ):
        (channel,) = image.amax(dim=(0, 1)).nonzero()[:, 0].tolist()  # a mosaic stays within one group
        assert unlabeled.tolist() == ([False] * 3 if channel == 2 else masks[channel].tolist())
        assert (bool(crowds.any()), bool((labels >= 0).any())) == (channel == 2, channel != 2)


def test_color_matrices_keep_gray_and_rotate_hues():
    limits = ColorLimits(brightness=10, contrast=0.5, saturation=1, hue_degrees=120)
    brighter, stronger, gray, rotated = create_color_matrices(np.diag([1, 1, -1, 1]), limits) @ [200, 0, 0, 1]
    np.testing.assert_allclose([brighter, stronger, gray], [[210, 10, 10], [300, 0, 0], [59.8] * 3])
    np.testing.assert_allclose(rotated, [0, 200, 0], atol=1e-9)


def test_static_padding_only_grows():
    padding, shapes = StaticPadding(), []
    for count in 1, 33, 2:
        boxes, labels, crowds = padding(
            torch.rand(2, count, 4), torch.ones(2, count).long(), torch.rand(2, count - 1, 4)
        )
        assert (labels >= 0).sum() == 2 * count and boxes[0, -1].tolist() == [0, 0, 1, 1]
        shapes.append((boxes.shape[1], crowds.shape[1]))
    assert shapes == [(32, 0), (64, 32), (64, 32)]


@pytest.mark.parametrize(("max_bytes", "stored_count"), [(0, 1), (100_000, 3), (math.inf, 5)])
def test_a_store_gives_the_same_pixels_at_any_capacity(max_bytes, stored_count):
    sizes = [(120, 80)] * 4 + [(1280, 960)]
    samples = [
        dataclasses.replace(sample([], size_wh=size), path=photo(f"{index}.jpg", size))
        for index, size in enumerate(sizes)
    ]
    store = ImageStore.for_recipe(samples, plan_for("lite", settings=["model.size=48"]), is_training=True)
    expected = [store.read_image(index) for index in range(5)]
    assert [image.shape[:2] for image in expected] == [(80, 120)] * 4 + [(96, 96)]
    store.write_file(Path("store"), max_bytes)
    store.map_file(Path("store"))
    assert store.is_stored(4) and sum(map(store.is_stored, range(5))) == stored_count
    serialized = pickle.dumps(store)
    assert len(serialized) < 2000
    assert all(
        np.array_equal(pickle.loads(serialized).read_image(index), expected[index]) for index in range(5)
    )


def test_only_cuda_gets_the_store_by_default():
    def resolve(recipe, has_cuda, *settings):
        plan = plan_for(recipe, has_cuda=has_cuda, settings=settings)
        return plan.train.batch_source, plan.portable.train.batch_source

    assert resolve("lite", True) == resolve("large", True) == ("store", "auto")
    assert resolve("lite", False) == resolve("lite", True, "detect.tile=64") == ("loader", "auto")
    assert resolve("ssd300", True) == ("loader", "loader")
    with pytest.raises(SsdError, match="does not support detect"):
        resolve("lite", True, "detect.tile=64", "train.batch_source=store")


def test_a_run_learns_from_the_store_with_muon(ssd, shapes):
    settings = ["train.batch_source=store", "train.optimizer=muon", "augment.mosaic=0.5", "train.steps=120"]
    ssd("train", "--dataset", shapes, *TINY, *(f"--set={setting}" for setting in settings), "--out=run")
    assert read_weights(Path("run/best.safetensors"))[1].training.scores["map"] > 0.9


def test_a_run_resumes_to_the_same_weights_when_it_has_to_stream(ssd, shapes, monkeypatch):
    from ssdcli.training.callbacks import EventReporter

    def interrupt(callback, state, event):
        if event.step == 4:
            raise KeyboardInterrupt

    settings = ["train.batch_source=store", "train.optimizer=muon", "augment.mosaic=0.5", "train.steps=6"]
    arguments = ["train", "--dataset", shapes, *TINY, *(f"--set={setting}" for setting in settings)]
    ssd(*arguments, "--out=whole")
    with monkeypatch.context() as patch:
        patch.setattr(EventReporter, "on_step_end", interrupt)
        ssd(*arguments, "--out=parts", code=1)
    monkeypatch.setattr(fitting, "estimate_spare_bytes", lambda *_: 0)
    monkeypatch.setattr(ImageStore, "upload_pixels", None)
    assert "step 3 of this run" in ssd("train", "--resume=parts", "--device=cpu").err
    whole, parts = (read_weights(Path(name, "last.safetensors"))[0] for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)
    assert not list(Path("parts").glob(".image-store*"))
