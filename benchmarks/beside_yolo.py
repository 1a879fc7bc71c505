"""Us, Ultralytics' YOLO26n and our bare network, in turn, on a CPU or a GPU. See docs/performance.md."""

import argparse
import contextlib
import itertools
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import inputs
import numpy as np
import torch
from timing import SSD, in_turn, run

import ssdcli
from ssdcli.cli.process import tune_process
from ssdcli.config.card import Card
from ssdcli.config.recipe import load_recipe, update
from ssdcli.core.boxes import corners
from ssdcli.core.images import read_picture
from ssdcli.core.threads import in_threads
from ssdcli.data.load import load_dataset
from ssdcli.data.source import DataSource
from ssdcli.models.build import build_model
from ssdcli.models.cuda_graph import WARMUP_CALLS, GraphedFunction
from ssdcli.models.device import autocast, blank_input, pick_precision
from ssdcli.models.ops.nms import read_shortlist, shortlist
from ssdcli.training.distributed import World
from ssdcli.training.events import Stepped
from ssdcli.training.trainer import Trainer

PEER = Path(__file__).resolve().with_name("yolo.py")
ROWS = ["directory", "stream", "video", "arrays", "training", "nms"]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--python", required=True, type=Path, help="of the peer's environment")
parser.add_argument("--dataset", required=True, help="VOC images and labels")
parser.add_argument("--video", type=lambda path: Path(path).resolve())
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--images", type=int, default=1000)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
options = parser.parse_args()
tune_process()  # as the command does
python, data = options.python.absolute(), load_dataset(DataSource(str(Path(options.dataset).resolve())))
detector, device = ssdcli.Detector.load("builtin", options.device), torch.device(options.device)
backend, on_gpu = detector.backend, device.type == "cuda"
# On a GPU, the warmup outlasts the batches that the peer's workers load ahead.
WARMUP_STEPS, TIMED_STEPS, TRAINING_BATCHES = (48, 48, [16, 64]) if on_gpu else (3, 12, [8])
PEER_BATCH = 32 if on_gpu else 1


def run_peer(*arguments: object) -> None:
    run(python, PEER, options.device, *arguments)


def measure_seconds(job: Callable[[], object], count: int) -> float:
    """Returns the time of one call, after a warmup."""
    for repeats in WARMUP_CALLS + 1 if on_gpu else 1, count:
        start_time = time.perf_counter()
        for _ in range(repeats):
            job()
        if on_gpu:
            torch.cuda.synchronize()
    return (time.perf_counter() - start_time) / count


def measure_bare_network(image_count: int, is_single: bool = False) -> float:
    """Returns the time per image, on an input that is ready."""
    if on_gpu:
        images = blank_input(backend.model, 1 if is_single else backend.batch_size)
        graph = GraphedFunction(backend._predict, device)
        with torch.no_grad():
            return measure_seconds(lambda: graph(images), 100) / len(images)
    image = np.zeros((1, *detector.card.model.size, 3), np.uint8)
    if is_single:
        return measure_seconds(lambda: backend.on_all_cores.outputs(image), image_count)
    start_time = time.perf_counter()
    sum(1 for _ in in_threads(backend.outputs, [image] * image_count, backend.lanes))
    return (time.perf_counter() - start_time) / image_count


def print_row(title: str, rounds: list[dict[str, float]]) -> None:
    seconds = {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}
    times = ", ".join(f"{name} {1000 * value:.3f} ms" for name, value in seconds.items())
    limit = f"{seconds['limit'] / seconds['ours']:.0%} of the limit"
    print(f"{title}: {times}: {seconds['peer'] / seconds['ours']:.1f}x, {limit}", flush=True)


def compare_processes(title: str, source: Path) -> None:
    command = *SSD, "detect", source, "--weights=builtin", f"--device={options.device}", "--out=ours.json"
    jobs = {"ours": lambda: run(*command), "peer": lambda: run_peer("detect_source", source, PEER_BATCH)}
    rounds = []
    for _ in range(options.rounds):
        seconds = in_turn(jobs, 1, warm_up=False)
        (count,) = {len(json.loads(Path(f"{name}.json").read_text())) for name in jobs}
        rounds.append(
            {name: value / count for name, value in seconds.items()} | {"limit": measure_bare_network(count)}
        )
    print_row(title, rounds)


def compare_calls(
    title: str, ours: Callable[[], float], limit: Callable[[], float], *peer_job: object
) -> None:
    rounds = []
    for _ in range(options.rounds):
        run_peer(*peer_job)
        rounds.append({"ours": ours(), "peer": float(Path("seconds").read_text()), "limit": limit()})
    print_row(title, rounds)


def compare_directory() -> None:
    compare_processes(f"a directory of {options.images:,} images, whole process", Path("images"))


def compare_video() -> None:
    if options.video:
        compare_processes("a video, whole process", options.video)


def compare_stream() -> None:
    def measure_ours() -> float:
        list(detector.stream("warmup"))
        start_time = time.perf_counter()
        json.dumps([result.detections.boxes.tolist() for result in detector.stream("images")])
        return (time.perf_counter() - start_time) / options.images

    peer_job = "time_directory", "warmup", "images", PEER_BATCH
    compare_calls(
        "a directory, model loaded", measure_ours, lambda: measure_bare_network(options.images), *peer_job
    )


def read_arrays() -> list[np.ndarray]:
    return [read_picture(path).pixels for path in sorted(Path("images").iterdir())[:100]]


def compare_arrays() -> None:
    arrays = itertools.cycle(read_arrays())
    compare_calls(
        "one array at a time",
        lambda: measure_seconds(lambda: detector(next(arrays)), 100),
        lambda: measure_bare_network(100, is_single=True),
        "time_arrays",
        "images",
    )


@torch.no_grad()
def compare_nms() -> None:
    """From scores on the GPU to detections on the host, at the scoring threshold. The peer has no NMS."""
    limits = detector.card.detect
    graph = GraphedFunction(lambda *outputs: [shortlist(*outputs, limits, limits.min_score)], device)
    images = torch.from_numpy(np.stack([backend.to_input(array)[0] for array in read_arrays()]))
    for batch_size in (backend.batch_size, 1) if on_gpu else ():
        outputs = itertools.cycle(
            [backend._predict(batch.to(device)) for batch in images[:96].split(batch_size)]
        )

        def run_nms(outputs: itertools.cycle = outputs) -> None:
            boxes, scores = next(outputs)
            read_shortlist(graph(boxes, scores)[0], boxes, scores, limits)

        print(
            f"NMS at batch {batch_size}: {1000 * measure_seconds(run_nms, 96) / batch_size:.3f} ms per image"
        )


def write_yolo_dataset(image_count: int) -> Path:
    samples = list(itertools.islice(itertools.cycle(data.splits["train"]), image_count))
    for split, split_samples in {"train": samples, "val": data.splits["val"][:16]}.items():
        inputs.photos(Path("yolo/images", split), split_samples, len(split_samples))
        Path("yolo/labels", split).mkdir(parents=True)
        for index, sample in enumerate(split_samples):
            low, high = np.split(sample.boxes / corners(sample.size_wh), 2, axis=1)
            rows = np.column_stack([sample.labels, (low + high) / 2, high - low])
            np.savetxt(f"yolo/labels/{split}/{index}.txt", rows, "%g")
    description = Path("yolo/data.yaml")
    description.write_text(f"train: images/train\nval: images/val\nnames: {json.dumps(data.classes)}\n")
    return description.resolve()


def measure_training(description: Path, batch_size: int) -> float:
    times: dict[int, float] = {}

    def record_step(event: object) -> None:
        if isinstance(event, Stepped):
            times[event.step] = time.perf_counter()
            if event.step == WARMUP_STEPS + TIMED_STEPS:
                raise KeyboardInterrupt

    shutil.rmtree("run", ignore_errors=True)
    settings = ["model.size=320", f"train.batch_size={batch_size}"]
    with contextlib.suppress(KeyboardInterrupt):
        ssdcli.train(description, settings=settings, device=options.device, out="run", listen=record_step)
    return (times[WARMUP_STEPS + TIMED_STEPS] - times[WARMUP_STEPS]) / TIMED_STEPS / batch_size


def measure_bare_training() -> float:
    recipe = update(load_recipe("run/config.toml"), train={"precision": pick_precision(device)})
    network = build_model(Card.of(recipe, data.classes))
    parameters = Trainer(network, recipe.train, World(options.device)).parameters  # places and freezes it

    def run_step(images: torch.Tensor) -> list[torch.Tensor]:
        with autocast(device, recipe.train.precision):
            logits, offsets = network(images)
        return [torch.autograd.grad(logits.mean() + offsets.mean(), parameters)[0]]

    graph, images = GraphedFunction(run_step, device), blank_input(network, recipe.train.batch_size)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return measure_seconds(lambda: graph(images), TIMED_STEPS) / len(images)


def compare_training() -> None:
    description = write_yolo_dataset(max(200, (WARMUP_STEPS + TIMED_STEPS + 2) * max(TRAINING_BATCHES)))
    for batch_size in TRAINING_BATCHES:
        peer_job = "time_training", description, batch_size, WARMUP_STEPS, TIMED_STEPS
        compare_calls(
            f"training from files, batch {batch_size}",
            lambda batch_size=batch_size: measure_training(description, batch_size),
            measure_bare_training,
            *peer_job,
        )


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    inputs.photos(Path("images"), data.splits["val"], options.images)
    inputs.photos(Path("warmup"), data.splits["val"], 4 * PEER_BATCH)
    if not on_gpu:
        run_peer("export_onnx")
    for row in options.rows:
        globals()[f"compare_{row}"]()
