"""CUDA graphs give the results of eager execution. `nox -s gpu` runs these."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import TINY, TINY_SETTINGS, network, plan_for

import ssdcli
from ssdcli.models.cuda_graph import GraphedFunction
from ssdcli.models.protocol import Batch
from ssdcli.models.weights import read_weights
from ssdcli.training import fitting
from ssdcli.training.distributed import World
from ssdcli.training.events import Stepped
from ssdcli.training.trainer import Trainer
from ssdcli.zoo.locate import SAMPLES

pytestmark = pytest.mark.cuda
CUDA = torch.device("cuda")


def count_graphs(function):
    return sum(capture.graph is not None for capture in function.captures.values())


@pytest.fixture
def trainers(monkeypatch):
    created = []
    monkeypatch.setattr(
        fitting, "Trainer", lambda *arguments: created.append(Trainer(*arguments)) or created[-1]
    )
    return created


def test_each_shape_gets_a_graph_and_outputs_are_not_overwritten():
    function = GraphedFunction(lambda values: [2 * values], CUDA, max_graphs=2)
    inputs = [torch.rand(length) for length in (3, 5, 7, 3) for _ in range(5)]
    outputs = [function(values)[0] for values in inputs]
    torch.testing.assert_close([values.cpu() / 2 for values in outputs], inputs)
    assert count_graphs(function) == 2


def test_a_function_that_synchronizes_is_not_captured():
    function = GraphedFunction(lambda values: [values[values > 0]], CUDA)
    assert [len(function(torch.arange(5) - offset)[0]) for offset in range(5)] == [4, 3, 2, 1, 0]
    assert count_graphs(function) == 0


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_graphed_steps_equal_eager_ones(optimizer):
    settings = [*TINY_SETTINGS, f"train.optimizer={optimizer}", "train.steps=12", "train.micro_batch=4"]
    settings += ["train.lr=1e-3", "train.schedule=cosine", "loss.matching=iou"]
    states = []
    for is_graphed in True, False:
        trainer = Trainer(
            network("lite", *settings), plan_for("lite", settings=settings).train, World("cuda")
        )
        trainer.compute_gradient.is_capturable = trainer.apply_gradient.is_capturable = is_graphed
        start = torch.nn.utils.parameters_to_vector(p.contiguous() for p in trainer.averaged.parameters())
        rng = torch.Generator().manual_seed(0)
        for step in range(12):
            corners = torch.rand(8, 2 + step // 6, 2, generator=rng) / 2  # the shape changes once
            boxes = torch.cat([corners, corners + 0.4], dim=2)
            images = torch.randint(256, (8, 96, 96, 3), dtype=torch.uint8, generator=rng)
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
                trainer.step(step, Batch(images, boxes, (corners[..., 0] > 0.25).long(), boxes[:, :1] / 2))
        assert count_graphs(trainer.compute_gradient) == count_graphs(trainer.apply_gradient) == is_graphed
        states.append(
            torch.nn.utils.parameters_to_vector(p.contiguous() for p in trainer.averaged.parameters()) - start
        )
    assert (states[0] - states[1]).norm() < 0.05 * states[1].norm()


@pytest.mark.parametrize(
    ("settings", "is_streamed"),
    [
        (["train.precision=auto"], False),
        (["train.precision=float16", "train.optimizer=muon"], True),
        (["train.precision=float16", "train.batch_source=loader", "train.workers=2"], False),
    ],
)
def test_a_run_learns_across_a_resume(shapes, trainers, monkeypatch, settings, is_streamed):
    def interrupt(event):
        if isinstance(event, Stepped) and event.step > 100:
            raise KeyboardInterrupt

    if is_streamed:
        monkeypatch.setattr(fitting, "estimate_spare_bytes", lambda *_: 0)
    settings = [*TINY_SETTINGS, "train.steps=200", "augment.mosaic=0.5", *settings]
    with pytest.raises(KeyboardInterrupt):
        ssdcli.train(shapes, settings=settings, weights="random", device="cuda", out="run", listen=interrupt)
    ssdcli.train(resume="run", device="cuda")
    assert [
        count_graphs(trainer.compute_gradient) + count_graphs(trainer.apply_gradient) for trainer in trainers
    ] == [2, 2]
    score = read_weights(Path("run/best.safetensors"))[1].training.scores["map"]
    assert score > 0.9 and ssdcli.evaluate(shapes, "run", device="cpu").map == pytest.approx(score, abs=0.03)


@pytest.mark.parametrize(
    ("recipe", "settings", "graph_count"),
    [
        ("lite", [], 1),
        ("large", ["model.backbone=test_vit", "model.size=96", "train.freeze_stride=32"], 1),
        ("ssd300", [], 1),
        ("rpn", ["model.size=128"], 1),
        ("faster-rcnn-fpn", ["model.backbone=resnet18", "model.size=128"], 0),
    ],
)
def test_recipes_train(shapes, trainers, recipe, settings, graph_count):
    settings = [*settings, "train.steps=6", "train.batch_size=4", "train.lr=1e-5", "train.workers=0"]
    settings += ["train.validations=1", "train.onnx_copy=false"]
    run = ssdcli.train(shapes, recipe=recipe, settings=settings, weights="random", device="cuda")
    assert json.loads((run / "result.json").read_text())["steps"] == 6
    assert count_graphs(trainers[0].compute_gradient) == graph_count


def test_two_processes_train_on_graphs(shapes):
    """NCCL refuses two processes on one GPU, so gloo stands in unless there are two."""
    script = (
        "import runpy, torch; torch.distributed.is_nccl_available = lambda: torch.cuda.device_count() > 1\n"
    )
    Path("launch.py").write_text(script + "runpy.run_module('ssdcli', run_name='__main__')")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    arguments = ["train", f"--dataset={shapes}", TINY[0], *TINY[2:], "--set=train.steps=150", "--out=run"]
    command = [
        *torchrun,
        "--nproc-per-node=2",
        "launch.py",
        *arguments,
        f"--device=0,{torch.cuda.device_count() - 1}",
    ]
    subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=300)
    assert json.loads(Path("run/result.json").read_text())["score"] > 0.9


def test_graphed_detection_agrees_with_the_cpu():
    paths = sorted(SAMPLES.glob("*.jpg"))
    on_cpu, on_gpu = (ssdcli.Detector.load("builtin", device, "float32") for device in ("cpu", "cuda"))
    expected = {path: on_cpu(path, 0.02) for path in paths}
    with torch.inference_mode():
        results = [(result.source, result.detections) for result in on_gpu.stream(paths * 50, 0.02)]
    with ThreadPoolExecutor(4) as pool:
        results += pool.map(lambda path: (path, on_gpu(path, 0.02)), paths * 10)
    assert count_graphs(on_gpu.backend.detect_on_device) == 2
    for path, detections in results:
        assert (
            detections.names[0] == expected[path].names[0] and abs(len(detections) - len(expected[path])) <= 3
        )
        np.testing.assert_allclose(detections.scores[:3], expected[path].scores[:3], atol=0.01)
        np.testing.assert_allclose(detections.boxes[0], expected[path].boxes[0], atol=1)
    assert len(on_gpu(paths[0], 0.4)) == len(on_cpu(paths[0], 0.4)) < len(expected[paths[0]])
