"""Trains a built-in model and writes it into the package. docs/model-card.md has the commands.

Repeating a command resumes its run.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli import export_model
from ssdcli.config.card import Card
from ssdcli.config.overrides import Overrides, requested_recipe
from ssdcli.config.plan import DataFacts, Plan, make_plan
from ssdcli.config.recipe import load_recipe
from ssdcli.core.atomic import write_file
from ssdcli.core.types import Sample
from ssdcli.data.dataset import Dataset
from ssdcli.data.load import load_dataset
from ssdcli.data.source import Data, DataSource
from ssdcli.formats.exports import beside
from ssdcli.models.backbones.timm_models import normalisation
from ssdcli.models.build import build_model
from ssdcli.models.low_rank import add_low_rank_updates
from ssdcli.models.weights import read_weights, save_weights
from ssdcli.training.color import ColorLimits
from ssdcli.training.distributed import World
from ssdcli.training.events import Event, Validated
from ssdcli.training.fitting import fit_model
from ssdcli.training.machine import ThisMachine
from ssdcli.training.run_folder import RunFolder
from ssdcli.training.store_source import StoreBatchSource
from ssdcli.training.targets import StaticPadding
from ssdcli.zoo.locate import BUILTIN, LAST, locate, read_card

RECIPES = Path(__file__).with_name("recipes")
HIGH_RESOLUTION_STAGE = "builtin-cpu-3"
LORA_RANK, LORA_FIRST_BLOCK = 32, 4
CLASS_BIAS = -7.5  # without a focal term, the default bias makes the first loss 100 times too large
MAX_OBJECTS = 56  # in one input. A fixed shape is compiled once
RARE_CLASS_FREQUENCY, MAX_REPEAT_FACTOR, HIGH_RESOLUTION_FACTOR = 0.02, 3, 1.5


class PretrainingSource(StoreBatchSource):
    color_limits = ColorLimits(
        brightness=24, contrast=0.35, saturation=0.5, hue_degrees=8
    )  # classes have colors

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.padding = StaticPadding(MAX_OBJECTS)

    def render_images(self, layout: Tensor, windows: Tensor, splits: Tensor) -> Tensor:
        """Sharpens half of the inputs: enlarged images are smoother than the reduced ones of detection."""
        images = super().render_images(layout, windows, splits)
        blurred = F.avg_pool2d(images.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False).permute(
            0, 2, 3, 1
        )
        amounts = (2 * torch.rand(len(images), 1, 1, 1, device=images.device) - 1).clamp(min=0)
        return images + amounts * (images - blurred)


def is_high_resolution(sample: Sample) -> bool:
    return max(sample.size_wh) > 256


def repeat_samples(samples: Sequence[Sample], class_count: int) -> list[Sample]:
    """Repeats images with rare classes (Gupta et al., "LVIS", 2019), and those over 256 pixels."""
    label_sets = [np.unique(sample.labels) for sample in samples]
    frequencies = np.bincount(np.concatenate(label_sets), minlength=class_count).clip(min=1) / len(samples)
    class_factors = np.sqrt(RARE_CLASS_FREQUENCY / frequencies).clip(1, MAX_REPEAT_FACTOR)
    factors = np.array([class_factors[labels].max(initial=1) for labels in label_sets])
    factors *= [HIGH_RESOLUTION_FACTOR if is_high_resolution(sample) else 1 for sample in samples]
    counts = (factors / factors.min() + np.random.default_rng(0).random(len(samples))).astype(int)
    return [sample for sample, count in zip(samples, counts, strict=True) for _ in range(count)]


def create_model(plan: Plan, dataset: Dataset) -> Any:
    """A transformer always starts from timm's weights, since it is stored as its difference from them."""
    start = None if plan.train.start == "imagenet" else read_weights(locate(plan.train.start).path)
    digests = dataset.training_digests | (start[1].training.digests if start else set())
    card = Card.of(plan.portable, dataset.classes, **normalisation(plan.model))
    model: Any = build_model(card.with_training(trained_on="".join(sorted(digests))))
    if start:
        model.start_from(*start)
    else:
        for class_predictor, _ in model.head.predictors():
            nn.init.constant_(class_predictor.bias, CLASS_BIAS)
    if plan.model.neck == "vit" or not start:
        model.load_imagenet(plan.train.backbone_file)
    if plan.model.neck == "vit" and not plan.train.freeze_stride:
        torch.manual_seed(plan.train.seed)
        add_low_rank_updates(model.features.backbone.model, LORA_RANK, LORA_FIRST_BLOCK)
    return model


def pack_weights(model: nn.Module, run: RunFolder, path: Path) -> None:
    """Writes the run's last weights with the matrices in float16, and without a transformer's frozen ones."""
    card, checkpoint = read_card(run.path / LAST), run.checkpoint(0)
    assert checkpoint
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    frozen = frozen if card.model.neck == "vit" else set()
    state = {
        name: value.half() if value.ndim > 1 else value
        for name, value in checkpoint.trainer["averaged"].items()
        if name not in frozen
    }
    recipe = load_recipe(card.training.recipe)  # `--weights` makes these the settings of fine-tuning
    card = card.with_training(loss=recipe.loss, augment=recipe.augment)
    save_weights(path, state, card, backbone_prefix="features.backbone." if frozen else "")


def write_onnx_copy(weights: Path) -> None:
    """Its weights are stored in float16 and run in float32."""
    path = weights.with_suffix(".onnx")
    # Without NMS: ours looks only at the scores over the threshold, which is far faster for many classes.
    export_model(weights, path, nms=False)
    beside(path).unlink()
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) == 4:
            name, values = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, f"{name}.half"))
            model.graph.node.insert(
                0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            )
    write_file(path, model.SerializeToString())


def print_validation(event: Event) -> None:
    if isinstance(event, Validated):
        print(f"Step {event.step:,}: {event.measure} {event.score}", flush=True)


def pretrain_model(name: str, dataset: Dataset, run: RunFolder, settings: Sequence[str]) -> nn.Module:
    world, overrides = World(), Overrides(RECIPES / f"{name}.toml", settings)
    samples = repeat_samples(dataset.splits["train"], len(dataset.classes))
    dataset = dataclasses.replace(dataset, splits=dataset.splits | {"train": samples})
    facts, machine = DataFacts(len(dataset.splits["train"])), ThisMachine(world, dataset.classes)
    plan = make_plan(requested_recipe(overrides), overrides, facts, machine)
    model = create_model(plan, dataset)
    with run.locked():
        checkpoint = run.checkpoint(plan.train.steps)
        print(
            fit_model(
                model, plan, dataset, run, world, checkpoint, print_validation, store_source=PretrainingSource
            )
        )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["builtin", "builtin-large"])
    parser.add_argument("--dataset", action="append", required=True, help="the first one names the classes")
    parser.add_argument("--cpu", action="store_true", help="short stages in place of the GPU's recipe")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument(
        "--out", type=Path, default=BUILTIN.parent, help="the directory for the packed weights"
    )
    options = parser.parse_args()
    dataset = load_dataset(Data(list(map(DataSource, options.dataset))))
    dataset.require_usable()
    output = options.out / f"{options.name}.safetensors"
    settings = options.set
    cpu_stages = sorted(path.stem for path in RECIPES.glob(f"{options.name}-cpu-*.toml"))
    for name in cpu_stages if options.cpu else [options.name]:
        if name == HIGH_RESOLUTION_STAGE:
            dataset.splits["train"] = list(filter(is_high_resolution, dataset.splits["train"]))
        run = RunFolder(Path("runs", f"pretrain-{name}"))
        model = pretrain_model(name, dataset, run, settings)
        settings = [*options.set, f"train.start={run.path / LAST}"]
    pack_weights(model, run, output)
    if options.name == "builtin":
        write_onnx_copy(output)


if __name__ == "__main__":
    main()
