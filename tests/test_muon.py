import pytest
import torch
from builders import network, plan_for

from ssdcli.training.muon import MuonAdamW
from ssdcli.training.optimiser import build_optimiser


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("shape", [(24, 8, 3, 3), (200, 16, 1, 1)])
def test_updates_agree_with_torchs_muon(shape, device):
    torch.manual_seed(0)
    start = torch.randn(shape, device=device)
    ours, expected = start.clone(memory_format=torch.channels_last), start.flatten(1).clone()
    settings = {"lr": 0.1, "weight_decay": 0.05}
    optimizers = (
        MuonAdamW([{"params": [ours], "use_muon": True}], betas=(0.9, 0.99), **settings),
        torch.optim.Muon([expected], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings),
    )
    for _ in range(4):
        ours.grad = torch.randn_like(ours)
        expected.grad = ours.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours.flatten(1) - expected).norm() < 0.03 * (start.flatten(1) - expected).norm()


def test_only_hidden_convolutions_get_muon():
    model = network("lite")
    optimizer = build_optimiser(model, plan_for("lite", settings=["train.optimizer=muon"]).train)
    selected = {
        parameter for group in optimizer.param_groups if group["use_muon"] for parameter in group["params"]
    }
    names = {name for name, parameter in model.named_parameters() if parameter in selected}
    assert {"features.lateral.0.0.weight", "head.stems.0.0.1.weight"} <= names
    assert not [name for name in names if name.startswith(("head.classes", "head.boxes", "shortcut"))]
    assert not names & {"features.backbone.conv_stem.weight", "head.stems.0.0.0.weight"}
