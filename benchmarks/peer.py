"""torchvision's detectors, used as its documentation and reference training do.

As a script it is the peer's `detect`: python peer.py KIND WEIGHTS CLASSES THRESHOLD SOURCE OUT
"""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.transforms import v2


def build(kind: str, classes: int, **options: float) -> torch.nn.Module:
    make = detection.ssd300_vgg16 if kind == "ssd300" else detection.ssdlite320_mobilenet_v3_large
    return make(weights_backbone=None, num_classes=classes + 1, **options).requires_grad_(True)


class TrainingSet(torch.utils.data.Dataset):
    def __init__(self, samples: list) -> None:
        self.samples = samples
        self.transforms = v2.Compose(
            [
                v2.RandomPhotometricDistort(),
                v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0}),
                v2.RandomIoUCrop(),
                v2.RandomHorizontalFlip(),
                v2.SanitizeBoundingBoxes(),
                v2.ToDtype(torch.float32, scale=True),
                v2.ToPureTensor(),
            ]
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple:
        sample = self.samples[index]
        image = v2.functional.to_image(Image.open(sample.path).convert("RGB"))
        boxes = tv_tensors.BoundingBoxes(sample.boxes, format="XYXY", canvas_size=image.shape[1:])
        return self.transforms(image, {"boxes": boxes, "labels": torch.from_numpy(sample.labels) + 1})


def training_steps(
    model: torch.nn.Module, samples: list, batch: int, workers: int, device: torch.device, rate: float = 1e-4
):
    """Takes one step each time that it is advanced."""
    optimiser = torch.optim.SGD(model.to(device).train().parameters(), rate, momentum=0.9, weight_decay=5e-4)
    scaler = torch.amp.GradScaler(enabled=device.type == "cuda")
    # One endless epoch: on a small set, starting its workers anew would count against the peer.
    order = torch.utils.data.RandomSampler(samples, num_samples=10**9)
    for pairs in torch.utils.data.DataLoader(
        TrainingSet(samples), batch, sampler=order, num_workers=workers, collate_fn=list
    ):
        images = [image.to(device) for image, _ in pairs]
        targets = [{key: value.to(device) for key, value in target.items()} for _, target in pairs]
        with torch.autocast(device.type, enabled=device.type == "cuda"):
            loss = sum(model(images, targets).values())
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        yield loss.item()


@torch.inference_mode()
def detect(model: torch.nn.Module, paths: list[Path], batch: int, device: torch.device) -> str:
    entries = []
    for start in range(0, len(paths), batch):
        own = paths[start : start + batch]
        images = [v2.functional.to_image(Image.open(path).convert("RGB")).to(device) / 255 for path in own]
        with torch.autocast(device.type, enabled=device.type == "cuda"):
            results = model(images)
        for path, found in zip(own, results, strict=True):
            entries.append({"image": str(path), **{key: value.tolist() for key, value in found.items()}})
    return json.dumps(entries)


if __name__ == "__main__":
    kind, weights, classes, threshold, source, out = sys.argv[1:]
    model = build(kind, int(classes), score_thresh=float(threshold)).eval()
    model.load_state_dict(torch.load(weights, weights_only=True))
    paths = sorted(Path(source).iterdir()) if Path(source).is_dir() else [Path(source)]
    Path(out).write_text(detect(model, paths, 4, torch.device("cpu")))
