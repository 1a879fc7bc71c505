"""Runs another project's detector through `transformers`. No code from the model's repository is run."""

from typing import Any

import torch

from ssdcli.config.card import Card, Training
from ssdcli.config.schema import DetectConfig, ModelConfig, PriorConfig
from ssdcli.core.borrowed import environment, quiet
from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError
from ssdcli.core.kinds import Precision
from ssdcli.core.types import Array, Size
from ssdcli.core.wording import first_line
from ssdcli.inference.backends import Backend
from ssdcli.models.device import autocast

UNUSED_NAME = "N/A"  # fills the gaps between COCO's ids
LEAST_SIDE = 480  # DETR's smallest in training. Enlarging a photo beyond it costs time and adds no detail
SOFTMAX_THRESHOLD = 0.7  # a softmax over few queries gives higher scores than a sigmoid


class HubBackend(Backend):
    batch_size = lanes = 1

    def __init__(self, name: str, device: torch.device, precision: Precision) -> None:
        self.model, self.processor = _load(name)
        self.model.to(device).eval()
        self.device, self.precision = device, Precision.FLOAT32 if precision == Precision.AUTO else precision
        config = self.model.config
        self.size = {key: side for key, side in dict(self.processor.size).items() if side}
        names = {int(index): text for index, text in config.id2label.items() if text != UNUSED_NAME}
        self.label_of = {index: label for label, index in enumerate(sorted(names))}
        has_softmax = hasattr(config, "eos_coefficient") and not any(
            "focal" in key for key in config.to_dict()
        )
        side = self.size.get("shortest_edge") or max(self.size.values())
        self.card = Card(
            classes=[names[index] for index in sorted(names)],
            model=ModelConfig(size=(side, side)),
            priors=PriorConfig(),
            detect=DetectConfig(),
            background=has_softmax,
            threshold=SOFTMAX_THRESHOLD if has_softmax else 0.5,
            training=Training(recipe=f"{name}@{_fingerprint(self.model)}"),
        )

    def to_input(self, pixels: Array) -> tuple[Array, Size]:
        return pixels, pixels.shape[1::-1]  # the model's image processor resizes and pads

    def __call__(self, images: Array, min_score: float) -> list[Detections]:
        size = dict(self.size)
        if "shortest_edge" in size:
            size["shortest_edge"] = min(size["shortest_edge"], max(LEAST_SIDE, min(images.shape[1:3])))
        inputs = self.processor(
            list(images), size=size, input_data_format="channels_last", return_tensors="pt"
        )
        with torch.inference_mode(), autocast(self.device, self.precision):
            results = self.processor.post_process_object_detection(
                self.model(**inputs.to(self.device)), min_score
            )
        return list(map(self._detections, results))

    def _detections(self, result: dict[str, torch.Tensor]) -> Detections:
        labels = [self.label_of.get(index, -1) for index in result["labels"].tolist()]
        found = Detections.of(
            result["boxes"].float().clamp(0, 1).cpu().numpy(), result["scores"].tolist(), labels
        )
        found = found[found.labels >= 0]
        return found[(-found.scores).argsort(kind="stable")]


def _load(name: str) -> tuple[Any, Any]:
    import transformers

    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with (
            environment(DISABLE_SAFETENSORS_CONVERSION="1"),  # or it asks the hub to convert the weights
            quiet("transformers"),
            quiet("timm"),
            quiet("huggingface_hub"),
            torch.random.fork_rng(devices=[]),
        ):
            model, told = transformers.AutoModelForObjectDetection.from_pretrained(
                name,
                trust_remote_code=False,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub client and the loaders each have their own kinds
        raise SsdError(
            f"Cannot load hf:{name} ({first_line(error)}). It must be an object detector that transformers "
            "itself knows, with safetensors weights, on huggingface.co or in a folder."
        ) from None
    finally:
        if had_bars:
            transformers.logging.enable_progress_bar()
    if missing := sorted(told["missing_keys"]):  # transformers would leave them at random
        raise SsdError(f"hf:{name} lacks weights for a detector, such as {missing[0]}. Pass a trained one.")
    return model, processor


def _fingerprint(model: torch.nn.Module) -> str:
    """Tells a model from a later version of the same name."""
    return f"{sum(float(parameter.detach().abs().sum()) for parameter in model.parameters()):.5e}"
