"""Rules for hardware that the tests do not have, with its answers mocked."""

import multiprocessing
import os
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from builders import TINY, TINY_SETTINGS, load, network, plan_for

from ssdcli import SsdError
from ssdcli.config.schema import AugmentConfig
from ssdcli.inference.backends.torch import TorchBackend
from ssdcli.models import device
from ssdcli.models.slow_layers import replace_slow_layers
from ssdcli.training import distributed, loader, validation
from ssdcli.training.augment import Augmenter
from ssdcli.training.batches import TrainingSet
from ssdcli.training.trainer import Trainer

CUDA = torch.device("cuda")


def with_card(monkeypatch, name, capability, builds=("sm_75", "sm_80", "sm_90", "compute_120")):
    answers = {
        "is_available": True,
        "get_device_name": name,
        "get_device_capability": capability,
        "get_arch_list": builds,
    }
    for function, answer in answers.items():
        monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(("name", "capability"), [("GeForce GTX 1080", (6, 1)), ("Tesla V100", (7, 0))])
def test_a_card_without_kernels_is_not_picked(monkeypatch, name, capability):
    with_card(monkeypatch, name, capability)
    assert device.pick_device("auto").type != "cuda" and name in device.idle_gpu()
    with pytest.raises(SsdError, match=f"no kernels for the {name}"):
        device.pick_device("cuda")


@pytest.mark.parametrize(
    ("name", "capability", "precision"),
    [
        ("NVIDIA GeForce GTX 1660 Ti", (7, 5), "float32"),
        ("Quadro T1000", (7, 5), "float32"),
        ("Tesla T4", (7, 5), "float16"),
        ("NVIDIA GeForce RTX 4090", (8, 9), "bfloat16"),
        ("a later one", (13, 0), "bfloat16"),
    ],
)
def test_each_card_gets_a_precision_that_works_on_it(monkeypatch, name, capability, precision):
    with_card(monkeypatch, name, capability)
    assert (device.pick_precision(CUDA), device.idle_gpu()) == (precision, "")


def test_a_driver_beside_a_torch_without_cuda_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert "without CUDA" in device.idle_gpu()


def test_several_cards_train_without_nccl(monkeypatch):
    backends = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(distributed, "pick_device", lambda name: CUDA)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda backend, **_: backends.append(backend)
    )
    distributed.World("0,1")
    assert backends == ["gloo"]


def test_validation_follows_the_runs_precision_and_batch(ssd, shapes, monkeypatch):
    made = []
    monkeypatch.setattr(validation, "TorchBackend", lambda *a: made.append(TorchBackend(*a)) or made[-1])
    ssd(
        "train",
        "--dataset",
        shapes,
        *TINY,
        "--set=train.precision=bfloat16",
        "--batch-size=2",
        "--set=train.steps=1",
    )
    assert [(backend.precision, backend.batch_size) for backend in made] == [("bfloat16", 2)]


@pytest.mark.parametrize(
    ("precision", "settings", "kind"),
    [
        ("bfloat16", [], "_FloatConv2d"),
        ("float32", ["model.separable_levels=0", *TINY_SETTINGS[:1]], "_Dense"),
    ],
)
def test_slow_layers_stand_ins_have_the_same_weights_and_results(precision, settings, kind, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    model = network("lite", "model.size=96", *settings)
    images = torch.randint(256, (1, 96, 96, 3), dtype=torch.uint8)
    before, expected = [(name, id(value)) for name, value in model.named_parameters()], model.predict(images)
    replace_slow_layers(model, precision)
    assert [(name, id(value)) for name, value in model.named_parameters()] == before
    torch.testing.assert_close(model.predict(images), expected)
    assert any(type(layer).__name__.startswith(kind) for layer in model.modules())


@pytest.mark.parametrize("lack", ["too small", "used up"])
def test_workers_need_no_shared_memory(shapes, monkeypatch, lack):
    def used_up(tensor):
        raise RuntimeError("unable to allocate shared memory")

    if lack == "used up":
        monkeypatch.setattr(torch.Tensor, "share_memory_", used_up)
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=1000))
    data = TrainingSet(load(shapes).splits["train"], Augmenter(AugmentConfig(), (64, 64), (0, 0, 0)), 0)
    alone, in_worker = (loader._Batches(data, workers)[[(0, 0), (0, 1)]] for workers in (0, 1))
    assert isinstance(in_worker[0], np.ndarray) and all(map(np.array_equal, alone, in_worker))


@pytest.mark.parametrize(
    ("recipe", "processes", "batch_size"),
    [("lite", 2, 8), ("lite", 5, 20), ("lite", 8, 32), ("ssd300", 16, 32), ("r-fcn", 8, 8)],
)
def test_the_batch_grows_with_the_devices(recipe, processes, batch_size):
    alone, shared = (plan_for(recipe, processes=count).train for count in (1, processes))
    assert (shared.batch_size, shared.micro_batch) == (batch_size, batch_size // processes)
    assert shared.steps * batch_size == pytest.approx(alone.steps * alone.batch_size, abs=batch_size)


def test_frozen_batchnorm_is_reported(ssd, shapes):
    assert (
        "BatchNorm is frozen" in ssd("train", "--dataset", shapes, *TINY, "--batch-size=1", "--dry-run").err
    )


def test_a_float_input_is_unchanged():
    images = torch.full((1, 96, 96, 3), 200.0)
    network("lite", *TINY_SETTINGS).predict(images)
    assert (images == 200).all()


def test_a_dead_worker_is_an_error(ssd, shapes, monkeypatch):
    step = Trainer.step

    def killing(*arguments):
        for worker in multiprocessing.active_children():
            os.kill(worker.pid, signal.SIGKILL)
        return step(*arguments)

    monkeypatch.setattr(Trainer, "step", killing)
    assert "train.workers=0" in ssd("train", "--dataset", shapes, *TINY, "--set=train.workers=1", code=1).err


@pytest.mark.parametrize("backbone", ["swin_tiny_patch4_window7_224", "vit_tiny_patch16_224"])
def test_transformers_learn_at_any_size(backbone):
    from ssdcli.models.protocol import Batch

    settings = [f"model.backbone={backbone}", "model.size=160x96", "train.batch_size=2"]
    model = network("lite", *settings)
    trainer = Trainer(model, plan_for("lite", settings=settings).train, distributed.World("cpu"))
    boxes = torch.tensor([[[0.2, 0.2, 0.6, 0.7]]] * 2)
    batch = Batch(
        torch.randint(256, (2, 96, 160, 3), dtype=torch.uint8), boxes, torch.zeros(2, 1).long(), boxes[:, :0]
    )
    before = [parameter.clone() for parameter in model.features.backbone.parameters()]
    assert sum(trainer.step(0, batch).values()) > 0
    assert not all(map(torch.equal, before, model.features.backbone.parameters()))


def test_a_transformers_weights_start_a_model_of_another_size():
    old, new = (
        network("large", "model.backbone=test_vit", f"model.size={size}") for size in ("96x64", "160x96")
    )
    positions = old.features.backbone.model.pos_embed.data
    positions[0, 1:] = torch.arange(4.0).repeat_interleave(6)[:, None]  # each patch holds its row
    assert new.start_from(old.state_dict(), old.card) == len(old.card.classes)
    rows = new.features.backbone.model.pos_embed.data[0, 1:, 0].view(6, 10)
    assert (rows.std(dim=1) < 1e-5).all() and (rows[:, 0].diff() > 0).all()


@pytest.mark.parametrize(
    ("stride", "share"), [(4, (0.001, 0.05)), (16, (0.1, 0.5)), (32, (1, 1)), (64, (1, 1))]
)
def test_every_stride_freezes_its_part(stride, share):
    model = network("lite", *TINY_SETTINGS[1:2])
    frozen = sum(p.numel() for layer in model.first_layers(stride) for p in layer.parameters(recurse=False))
    assert share[0] <= frozen / sum(p.numel() for p in model.features.backbone.parameters()) <= share[1]
