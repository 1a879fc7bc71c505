"""Time and memory as data grows. See docs/performance.md."""

import argparse
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from timing import SSD, peak_memory

import ssdcli
from ssdcli.config.recipe import load_recipe
from ssdcli.data.load import load_dataset
from ssdcli.data.source import DataSource
from ssdcli.training import loader
from ssdcli.training.augment import Augmenter
from ssdcli.training.batch_source import select_batch_keys
from ssdcli.training.batches import TrainingSet
from ssdcli.training.events import Stepped

ROWS = ["coco", "workers", "phone", "stream"]
LOAD = (
    "import sys; from ssdcli.data.load import load_dataset; from ssdcli.data.source import DataSource; "
    "load_dataset(DataSource(sys.argv[1]), photos=sys.argv[2] == 'all')"
)


def generated_coco(pictures: int) -> Path:
    """7.5 boxes a picture, each with an outline, and a small photo of its own for every picture."""
    folder, rng = scratch / f"coco{pictures}", np.random.default_rng(0)
    if folder.exists():
        return folder
    (folder / "images").mkdir(parents=True)
    for n in range(pictures):
        Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((64, 48)).save(
            folder / f"images/{n}.jpg"
        )
    boxes = (rng.random((pictures * 15 // 2, 4)) * [30, 20, 30, 24] + 2).round(2).tolist()
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in range(pictures)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(80)],
        "annotations": [
            {"id": n, "image_id": n % pictures, "category_id": n % 80, "bbox": box, "iscrowd": 0}
            | {"area": round(box[2] * box[3], 2), "segmentation": [box * 4]}
            for n, box in enumerate(boxes)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(document))
    return folder


def coco() -> None:
    for pictures in (12_000, 120_000):
        file = generated_coco(pictures) / "labels.json"
        for mode, work in (
            ("labels", "read and clean the labels"),
            ("all", "also decode every photo and split"),
        ):
            seconds, megabytes = peak_memory(sys.executable, "-c", LOAD, file, mode)
            size = f"{pictures:,} pictures, {file.stat().st_size / 1e6:.0f} MB"
            print(f"{size}, {work}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


def workers() -> None:
    samples = load_dataset(DataSource(str(generated_coco(12_000)))).splits["train"]
    data = TrainingSet(samples, Augmenter(load_recipe("ssd300").augment, (64, 64), (0, 0, 0)), 0)
    keys = (select_batch_keys(len(samples), 32, 0, step) for step in itertools.count())
    batches, sizes = loader.load_batches(data, keys, workers=2, pin=False), []
    for _ in range(4):
        sum(1 for _ in itertools.islice(batches, len(samples) // 32))
        family = [psutil.Process(), *psutil.Process().children()]
        sizes.append(sum(process.memory_full_info().uss for process in family) / 1e6)
    print(
        "memory with 2 workers after each epoch:", ", ".join(f"{size:.0f} MB" for size in sizes), flush=True
    )


def phone() -> None:
    """The same scenes at both sizes. Sensor noise is added, or the large files would decode too easily."""
    noise = np.random.default_rng(0).integers(-6, 7, (3024, 4032, 1), np.int16)
    for name in ("voc", "phone"):
        (scratch / name).mkdir()
    for sample in voc[:80]:
        (scratch / "voc" / sample.path.name).symlink_to(sample.path.resolve())
        large = np.asarray(
            Image.open(sample.path).convert("RGB").resize((4032, 3024), Image.Resampling.BILINEAR)
        )
        Image.fromarray((large + noise).clip(0, 255).astype(np.uint8)).save(
            scratch / "phone" / sample.path.name, quality=92
        )
        for name in ("voc", "phone"):
            (scratch / name / f"{sample.path.stem}.txt").write_text("0 0.5 0.5 0.4 0.4")

    def speed(name: str) -> float:
        times: list[float] = []
        settings = ["train.validations=1", "train.onnx_copy=false", "model.size=320", "train.steps=60"]
        ssdcli.train(
            scratch / name,
            settings=settings,
            out=tempfile.mkdtemp(dir=scratch),
            listen=lambda event: times.append(time.perf_counter()) if isinstance(event, Stepped) else None,
        )
        after_an_epoch = np.diff(times[10:])
        return load_recipe("lite").train.batch_size / float(np.median(after_an_epoch))

    # Sets this small would be kept in memory, which larger ones are not.
    loader.KEEP_DECODED_BYTES = 0
    small, large = np.mean([[speed(name) for name in ("voc", "phone")] for _ in range(2)], axis=0)
    print(
        f"after the first epoch: VOC {small:.1f} img/s, 12 megapixels {large:.1f}: {large / small:.0%}",
        flush=True,
    )


def stream() -> None:
    for count in (2_000, 20_000):
        folder = scratch / f"stream{count}"
        folder.mkdir()
        for n, sample in zip(range(count), itertools.cycle(voc)):
            (folder / f"{n}.jpg").symlink_to(sample.path.resolve())
        seconds, megabytes = peak_memory(
            *SSD, "detect", folder, "--weights=builtin", "--out", scratch / "out.json"
        )
        print(f"detect on {count:,} photos: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)
    Image.open(voc[0].path).resize((8660, 5774)).save(scratch / "huge.jpg")
    seconds, megabytes = peak_memory(*SSD, "detect", scratch / "huge.jpg", "--weights=builtin")
    print(f"detect on a 50-megapixel photo: {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True, help="VOC photos and labels")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    options = parser.parse_args()
    voc = load_dataset(DataSource(options.dataset), scored="val").split("val")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for row in options.rows:
            globals()[row]()
