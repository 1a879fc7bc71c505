"""The host must not wait for a GPU. On the meta device tensors have no values, so asking for one fails."""

import contextlib
import sys

import pytest
import torch
from builders import network, plan_for
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ssdcli.models.ops.matcher import match_by_iou
from ssdcli.models.ops.nms import shortlist
from ssdcli.models.protocol import Batch
from ssdcli.training import trainer
from ssdcli.training.distributed import World

SMALL = ["model.backbone=test_resnet", "model.size=96", "train.batch_size=2", "train.freeze_stride=0"]


class NoBlockingUploads(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, kwargs = function(*args, **(kwargs or {})), kwargs or {}
        if isinstance(result, torch.Tensor) and result.is_meta:
            assert function not in (torch.tensor, torch.Tensor.new_tensor)
            assert function is not torch.Tensor.to or args[0].is_meta or kwargs.get("non_blocking")
        return result


class Counter(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations += 1
        return function(*args, **(kwargs or {}))


def batch_of(objects):
    images, boxes = torch.zeros(2, 96, 96, 3, dtype=torch.uint8), torch.zeros(2, objects, 4)
    return Batch(images, boxes, torch.zeros(2, objects).long(), boxes[:, :1], torch.ones(2, 2).bool())


@pytest.mark.parametrize(
    ("recipe", "settings"), [("lite", []), ("retinanet", []), ("ssd300", ["model.neck=extras"])]
)
def test_a_step_and_a_detection_ask_for_no_value(recipe, settings, monkeypatch):
    monkeypatch.setattr(trainer, "autocast", lambda *_: contextlib.nullcontext())
    for name in "adam", "sgd":  # fused optimisers know of no meta device
        monkeypatch.setattr(sys.modules[f"torch.optim.{name}"], "_device_dtype_check_for_fused", lambda *_: 0)
    for name in "_fused_adamw_", "_fused_sgd_":
        monkeypatch.setattr(torch, name, lambda *_, **__: None)
    model, world = network(recipe, *SMALL, *settings), World("cpu")
    world.device = torch.device("meta")
    steps = trainer.Trainer(model, plan_for(recipe, settings=SMALL + settings).train, world)
    images = batch_of(1).images.to("meta")
    with NoBlockingUploads():
        assert list(steps.step(0, batch_of(40))) == ["class", "box"]
        assert shortlist(*model.eval().predict(images), model.card.detect, 0.01).shape[::2] == (2, 7)


def test_more_objects_take_no_more_kernels():
    def operations(objects):
        overlaps = torch.zeros(2, objects, 500, device="meta")
        with Counter() as counter:
            match_by_iou([overlaps], 0.5, 0.5)
        return counter.operations

    assert operations(100) == operations(300)
