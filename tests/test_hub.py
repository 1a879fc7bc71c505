"""Other projects' detectors, in the forms in which they are published."""

import numpy as np
import pytest
import torch
from PIL import Image

import ssdcli
from ssdcli.inference.backends import hub
from ssdcli.zoo.locate import SAMPLES

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        ({"max_height": 96, "max_width": 96}, torch.float16),
        ({"shortest_edge": 64, "longest_edge": 128}, torch.bfloat16),
    ],
)
def test_any_size_rule_and_precision_give_the_processors_result(size, dtype):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    model = transformers.YolosForObjectDetection(transformers.YolosConfig(**sizes, initializer_range=0.2))
    processor = transformers.YolosImageProcessor(size=size)
    model.to(dtype).save_pretrained("model"), processor.save_pretrained("model")
    image = Image.open(SAMPLES / "cat.jpg").resize((200, 120))
    with torch.no_grad():
        outputs = model.float().eval()(**processor(image, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0.01, [(120, 200)])
    detections = ssdcli.Detector.load("hf:model", "cpu")(image, threshold=0.01)
    np.testing.assert_allclose(detections.scores, expected["scores"].sort(descending=True).values, atol=1e-4)
    best_box = expected["boxes"][expected["scores"].argmax()].numpy().clip(0, [200, 120] * 2)
    np.testing.assert_allclose(detections.boxes[0], best_box, atol=0.05)


@pytest.mark.parametrize(
    ("name", "has_softmax"),
    [("Detr", True), ("Yolos", True), ("RTDetr", False), ("DFine", False), ("ConditionalDetr", False)],
)
def test_the_threshold_follows_the_activation(monkeypatch, name, has_softmax):
    model = torch.nn.Linear(1, 1)
    model.config = getattr(transformers, f"{name}Config")()
    monkeypatch.setattr(hub, "_load", lambda _: (model, transformers.YolosImageProcessor()))
    card = ssdcli.Detector.load("hf:model", "cpu").card
    assert (card.background, card.threshold) == (has_softmax, 0.7 if has_softmax else 0.5)
