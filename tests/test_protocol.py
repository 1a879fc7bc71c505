"""A model from outside `models/` needs nothing but the protocol."""

from pathlib import Path

import torch
from builders import load, plan_for
from torch import nn
from torch.nn import functional as F

from ssdcli import Detector, evaluate
from ssdcli.config.card import Card
from ssdcli.export.build import build_export
from ssdcli.inference.backends.torch import TorchBackend
from ssdcli.inference.scoring import detect_samples, score_detections
from ssdcli.models.protocol import Batch, LossTerm, Model
from ssdcli.training.distributed import World
from ssdcli.training.fitting import fit_model
from ssdcli.training.run_folder import RunFolder
from ssdcli.training.trainer import Trainer

SETTINGS = [
    "model.size=48",
    "train.steps=200",
    "train.lr=0.02",
    "train.freeze_stride=0",
    "train.validations=1",
]
SETTINGS += ["augment.plain_end=1"]


class OneOfEach(Model):
    """Finds one object of each class, as the mean and the spread of a heat map. It has no priors."""

    def __init__(self, card):
        super().__init__(card)
        torch.manual_seed(0)
        self.heat = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, len(card.classes), 1))
        self.confidence = nn.Parameter(torch.zeros(len(card.classes)))
        self.register_buffer("places", (torch.arange(48) + 0.5) / 48)

    def boxes(self, images):
        heat = self.heat(images.permute(0, 3, 1, 2) / 64 - 1).flatten(2).softmax(dim=2).unflatten(2, (48, 48))
        shares = torch.stack([heat.sum(dim=2), heat.sum(dim=3)], dim=2)
        centres = shares @ self.places
        reach = 2 * (shares * (self.places - centres[..., None]).abs()).sum(dim=3)
        return torch.cat([centres - reach, centres + reach], dim=2)

    def predict(self, images):
        boxes = self.boxes(images)
        return boxes, torch.diag_embed(self.confidence.sigmoid()).expand(boxes.shape[0], -1, -1)

    def loss_terms(self, batch):
        boxes = self.boxes(batch.images).gather(1, batch.labels[..., None].expand(-1, -1, 4))
        pictures = torch.tensor(float(len(boxes)))
        return {
            "place": LossTerm(
                F.l1_loss(boxes, batch.boxes, reduction="sum"), (batch.labels >= 0).sum().float()
            ),
            "confidence": LossTerm(F.softplus(-self.confidence).sum() * pictures, pictures),
        }


def test_a_toy_model_trains_scores_and_exports(shapes):
    dataset, plan = load(shapes), plan_for("lite", pictures=24, settings=SETTINGS)
    model = OneOfEach(Card.of(plan, dataset.classes))
    assert fit_model(model, plan, dataset, RunFolder(Path("run")), World("cpu"))["score"] > 0.9
    assert "place_loss,confidence_loss" in Path("run/metrics.csv").read_text()

    val, detector = dataset.splits["val"], Detector(TorchBackend(model, torch.device("cpu")))
    scored = score_detections(model.card, val, detect_samples(detector, val), dataset.classes, dataset.metric)
    path = Path("toy.onnx")
    path.write_bytes(build_export(model, path).files[path])
    assert evaluate(shapes, "toy.onnx").map == scored.scores.map > 0.9


def test_each_term_is_divided_by_its_own_normaliser():
    plan = plan_for(
        "lite",
        settings=[
            *SETTINGS,
            "train.optimizer=sgd",
            "train.clip_norm=0",
            "train.weight_decay=0",
            "train.warmup=0",
        ],
    )
    card = Card.of(plan, ["a", "b"])
    images = torch.randint(256, (4, 48, 48, 3), dtype=torch.uint8)
    batch = Batch(images, torch.rand(4, 2, 4), torch.tensor([[0, 1]] * 4), torch.zeros(4, 0, 4))
    stepped, by_hand = OneOfEach(card), OneOfEach(card)
    losses = Trainer(stepped, plan.train, World("cpu")).step(0, batch)
    terms = {name: total / normaliser for name, (total, normaliser) in by_hand.loss_terms(batch).items()}
    sum(terms.values()).backward()
    torch.testing.assert_close(losses, terms)
    for ours, start in zip(stepped.parameters(), by_hand.parameters(), strict=True):
        torch.testing.assert_close(ours, start - plan.train.lr * start.grad)
