"""Us, torchvision and our bare network, in turn, on real photos. See docs/performance.md."""

import argparse
import functools
import io
import itertools
import json
import shutil
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import peer
import torch
from timing import SSD, in_turn, run
from torchvision.models.detection.image_list import ImageList

from ssdcli import Detector
from ssdcli.cli.process import tune_process
from ssdcli.config.card import Card
from ssdcli.config.overrides import Overrides
from ssdcli.config.plan import DataFacts, make_plan
from ssdcli.config.recipe import load_recipe, recipe_names, update
from ssdcli.core.images import read_picture
from ssdcli.core.resizing import resize
from ssdcli.data.load import load_dataset
from ssdcli.data.source import DataSource
from ssdcli.formats.native import write_json
from ssdcli.formats.results import Entry
from ssdcli.inference.backends.torch import TorchBackend
from ssdcli.inference.scoring import detect_samples, score_detections
from ssdcli.models.build import build_model
from ssdcli.models.cuda_graph import GraphedFunction
from ssdcli.models.device import autocast
from ssdcli.models.ops.boxes import from_cxcywh
from ssdcli.models.ops.nms import select
from ssdcli.models.ssd.foreign import our_name
from ssdcli.models.weights import load_model
from ssdcli.training.augment import Augmenter
from ssdcli.training.batch_source import select_batch_keys
from ssdcli.training.batches import TrainingSet
from ssdcli.training.distributed import World
from ssdcli.training.image_store import ImageStore
from ssdcli.training.loader import LoaderBatchSource
from ssdcli.training.machine import ThisMachine
from ssdcli.training.store_source import StoreBatchSource
from ssdcli.training.trainer import Trainer
from ssdcli.zoo.locate import locate

ROWS = ["augment", "train300", "trainlite", "detect300", "detectlite", "nms", "first", "latency"]
ROWS += ["accuracy", "recipes"]
PEER_STEPS = 100  # torchvision has no SSDLite weights for these classes
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", required=True, help="VOC photos and labels, with 1,000 in val")
parser.add_argument("--ssd300", required=True, help="a run of recipe ssd300 on that data")
parser.add_argument("--device", default="auto")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--rehearse", action="store_true", help="as little work as runs every line")
parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
options = parser.parse_args()
tune_process()  # as the command does
world, data = World(options.device), load_dataset(DataSource(options.dataset))
device, on_gpu = world.device, world.device.type == "cuda"
train, val = data.splits["train"], data.splits["val"]
WEIGHTS = {"ssd300": options.ssd300, "lite": "builtin"}
scratch = Path(tempfile.mkdtemp())


def few(count: int) -> int:
    return min(count, 2) if options.rehearse else count


def show(work: str, pictures: int, seconds: dict[str, float]) -> None:
    ms = {name: 1000 * value / pictures for name, value in seconds.items()}
    limit = f"; limit {ms['limit']:.2f} ms: {ms['limit'] / ms['ours']:.0%}" if "limit" in ms else ""
    ratio = ms["peer"] / ms["ours"]
    print(
        f"{work}: ours {ms['ours']:.2f} ms a picture; peer {ms['peer']:.2f} ms: {ratio:.1f}x{limit}",
        flush=True,
    )


def peer_ssd300(**settings: float) -> torch.nn.Module:
    """torchvision's network with our trained weights, preprocessing and priors."""
    network = load_model(locate(options.ssd300).path)
    card, state = network.card, network.state_dict()
    scaling = {"image_mean": [x / 255 for x in card.mean], "image_std": [x / 255 for x in card.std]}
    model = peer.build("ssd300", len(card.classes), **scaling, **settings)
    model.load_state_dict(
        {key: state[our_name(key) or "features.l2_norm.weight"] for key in model.state_dict()}
    )
    priors = [size / 300 for size in card.priors.sizes]
    model.anchor_generator = type(model.anchor_generator)(
        card.priors.ratios, scales=priors, steps=card.priors.steps, clip=False
    )
    return model.to(device).eval()


@functools.cache
def peer_lite() -> Path:
    model = peer.build("lite", len(data.classes))
    list(itertools.islice(peer.training_steps(model, train, 8, 0, device, rate=0.01), few(PEER_STEPS)))
    torch.save(model.cpu().state_dict(), scratch / "peer.pth")
    return scratch / "peer.pth"


def inputs(count: int, size_wh: tuple[int, int]) -> torch.Tensor:
    return torch.from_numpy(np.stack([resize(read_picture(s.path).pixels, size_wh) for s in val[:count]])).to(
        device
    )


def augment() -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    config, count = load_recipe("ssd300"), 160
    ours = TrainingSet(train, Augmenter(config.augment, config.model.size, (123, 117, 104)), 0)
    theirs, epochs = peer.TrainingSet(train), itertools.count()
    batches = np.arange(count).reshape(-1, config.train.batch_size).tolist()
    jobs = {
        "ours": lambda: [len(ours.batch([(next(epochs), index) for index in batch])) for batch in batches],
        "peer": lambda: [theirs[index][0].shape for index in range(count)],
    }
    show("decode and augment, one core", count, in_turn(jobs, options.rounds))
    torch.set_num_threads(threads)
    cv2.setNumThreads(-1)


def training(recipe: str, batch: int, steps: int) -> None:
    batch, steps = few(batch), few(steps)
    start = load_model(locate(WEIGHTS[recipe]).path)
    wished = update(load_recipe(recipe), train={"batch_size": batch, "steps": 10**5, "lr": 1e-5})
    config = make_plan(wished, Overrides(), DataFacts(len(train)), ThisMachine(world, data.classes))
    network = build_model(Card.of(config, data.classes))
    network.start_from(start.state_dict(), start.card)
    store, workers = ImageStore.for_recipe(train, config, is_training=True), config.train.workers
    if config.train.batch_source == "store":
        source = StoreBatchSource(
            train, config, network.card.mean, store, device, store.upload_pixels(device)
        )
    else:
        source = LoaderBatchSource(train, config, network.card.mean, store, device)
    trainer = Trainer(network, config.train, world, source.create_batch)
    keys = (select_batch_keys(len(train), batch, 0, step) for step in itertools.count())
    ours = itertools.starmap(trainer.step, enumerate(source.iterate_inputs(keys)))
    model = peer_ssd300() if recipe == "ssd300" else peer.build(recipe, len(data.classes))
    if recipe == "lite":
        model.load_state_dict(torch.load(peer_lite(), weights_only=True))
    theirs = peer.training_steps(model, train, batch, workers, device)
    ready = inputs(batch, config.model.size)

    def run_network(images: torch.Tensor) -> list[torch.Tensor]:
        with autocast(device, config.train.precision):
            logits, offsets = network(images)
        return [torch.autograd.grad(logits.mean() + offsets.mean(), trainer.parameters)[0]]

    graph = GraphedFunction(run_network, device)

    def bare() -> None:
        [graph(part) for part in ready.split(config.train.micro_batch) * steps][-1][0].sum().item()

    jobs = {"ours": lambda: list(itertools.islice(ours, steps))[-1]["box"].item(), "limit": bare}
    jobs["peer"] = lambda: list(itertools.islice(theirs, steps))
    torch.backends.cudnn.benchmark = True  # as our loop does
    show(f"{recipe} training from files", batch * steps, in_turn(jobs, options.rounds))
    torch.backends.cudnn.benchmark = False


def train300() -> None:
    training("ssd300", *((32, 50) if on_gpu else (8, 1)))


def trainlite() -> None:
    training("lite", load_recipe("lite").train.batch_size, 100 if on_gpu else 12)


def detection(work: str, paths: list[Path], batch: int) -> None:
    paths, batch = paths[: few(len(paths))], few(batch)
    detector, model = Detector.load(options.ssd300, str(device)), peer_ssd300(score_thresh=0.3)
    backend = detector.backend
    backend.batch_size = batch
    ready = inputs(batch, (300, 300))

    def ours() -> None:
        results = detector.stream(paths, 0.3)
        write_json((Entry.of(str(one.source), one.size_wh, one.detections) for one in results), io.BytesIO())

    @torch.inference_mode()
    def bare() -> None:
        with autocast(device, backend.precision):
            [backend.model(ready)[0] for _ in range(len(paths) // batch)][-1][0, 0, 0].item()

    jobs = {"ours": ours, "peer": lambda: peer.detect(model, paths, batch, device), "limit": bare}
    show(work, len(paths), in_turn(jobs, options.rounds))


def detect300() -> None:
    detection(
        "ssd300 detection, files to JSON", [s.path for s in val[: 960 if on_gpu else 16]], 32 if on_gpu else 4
    )


def latency() -> None:
    if on_gpu or options.rehearse:
        detection("ssd300 detection, batch 1", [s.path for s in val[:200]], 1)


def whole_process(work: str, source: Path, count: int, rounds: int) -> None:
    ours = [*SSD, "detect", source, "--weights=builtin", "--device=cpu", "--out", scratch / "ours.json"]
    theirs = [sys.executable, peer.__file__, "lite", peer_lite(), len(data.classes), 0.5, source]
    jobs = {"ours": lambda: run(*ours), "peer": lambda: run(*theirs, scratch / "peer.json")}
    show(work, count, in_turn(jobs, rounds, warm_up=False))
    assert len(json.loads((scratch / "ours.json").read_text())) == count


def detectlite() -> None:
    (scratch / "photos").mkdir()
    for sample in val[:1000]:
        shutil.copy(sample.path, scratch / "photos")
    whole_process("lite detection, whole process", scratch / "photos", len(val[:1000]), options.rounds)


def first() -> None:
    whole_process("first result, whole process", val[0].path, 1, options.rounds)


@torch.inference_mode()
def nms() -> None:
    network, model, count = load_model(locate(options.ssd300).path).to(device), peer_ssd300(), few(16)
    logits, offsets = network(images := inputs(count, (300, 300)))
    outputs = {"cls_logits": logits, "bbox_regression": offsets}
    anchors = [from_cxcywh(network.priors_cxcywh) * 300] * count
    sizes = ImageList(images, [(300, 300)] * count).image_sizes
    jobs = {
        "ours": lambda: select(*network.decode(logits, offsets), network.card.detect),
        "peer": lambda: model.postprocess_detections(outputs, anchors, sizes),
    }
    show("scores to final boxes at 0.01", count, in_turn(jobs, 3 * options.rounds))


def accuracy() -> None:
    for recipe, weights in WEIGHTS.items():
        maps = []
        for precision in ("float32", "auto"):
            detector = Detector.load(weights, str(device), precision)
            found = detect_samples(detector, val)
            maps.append(score_detections(detector.card, val, found, data.classes, data.metric).scores.map)
        print(f"{recipe} mAP on {len(val)} pictures: torch float32 {maps[0]:.4f}, default {maps[1]:.4f}")


def recipes() -> None:
    """The networks alone, as the torch back end runs them. That takes as long with any weights."""
    backends = {
        name: TorchBackend(build_model(Card.of(load_recipe(name), data.classes)), device)
        for name in recipe_names()
    }

    def forward(backend: TorchBackend, ready: torch.Tensor) -> float:
        with torch.inference_mode(), autocast(device, backend.precision):
            return backend.model(ready)[0][0, 0, 0].item()

    jobs = {
        name: functools.partial(forward, backend, inputs(backend.batch_size, backend.card.model.size))
        for name, backend in backends.items()
    }
    for name, seconds in in_turn(jobs, options.rounds).items():
        print(f"{name}, the network alone: {1000 * seconds / backends[name].batch_size:.0f} ms a picture")


try:
    for row in options.rows:
        globals()[row]()
finally:
    shutil.rmtree(scratch)
