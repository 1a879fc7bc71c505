import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from builders import TINY, TINY_SETTINGS

import ssdcli
from ssdcli.models.weights import read_weights

SGD = [
    f"--set=train.{s}" for s in ("freeze_norm=true", "optimizer=sgd", "average=0", "warmup=0", "clip_norm=0")
]
LOOPBACK = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})


def last(folder):
    return read_weights(Path(folder, "last.safetensors"))


@pytest.mark.parametrize("batch_source", ["loader", "store"])
def test_two_processes_update_as_one_does(ssd, shapes, trained, batch_source):
    arguments = [
        "train",
        "--dataset",
        str(shapes),
        *TINY[1:],
        *SGD,
        f"--weights={trained}",
        "--set=train.steps=2",
    ]
    arguments += ["--batch-size=2", "--set=train.lr=0.003", f"--set=train.batch_source={batch_source}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "-m", "ssdcli", *arguments, "--out=two"]
    ran = subprocess.run(command, capture_output=True, text=True, env=LOOPBACK, timeout=300)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("trained in") == ran.stderr.count("2 processes") == 1
    ssd(*arguments, "--out=one")
    start = read_weights(trained / "best.safetensors")[0]
    assert max((last("one")[0][key] - start[key]).abs().max() for key in start) > 1e-3
    torch.testing.assert_close(last("two")[0], last("one")[0], atol=1e-5, rtol=0)
    assert last("two")[1].training.scores["map"] == pytest.approx(
        last("one")[1].training.scores["map"], abs=1e-3
    )
    assert last("two")[1].threshold == pytest.approx(last("one")[1].threshold, abs=1e-3)


def test_several_devices_stop_and_resume(shapes):
    command = [sys.executable, "-m", "ssdcli", "train"]
    first = [
        *command,
        f"--dataset={shapes}",
        *TINY,
        "--set=train.steps=12",
        "--set=train.checkpoint_seconds=0",
    ]
    process = subprocess.Popen(
        [*first, "--device=cpu,cpu", "--out=run"], stderr=subprocess.PIPE, env=LOOPBACK
    )
    while not Path("run/resume.pt").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert process.communicate(timeout=300)[1].count(b"--resume run") == 1
    assert last("run")[1].training.step < 12
    subprocess.run([*command, "--resume=run", "--device=cpu,cpu"], check=True, env=LOOPBACK, timeout=300)
    assert json.loads(Path("run/result.json").read_text())["steps"] == 12


def test_several_processes_from_python_on_a_backbone_with_unused_parameters(shapes, monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    events, settings = (
        [],
        [*TINY_SETTINGS, "model.backbone=hrnet_w18_small", "train.steps=2", "train.validations=1"],
    )
    handler = signal.getsignal(signal.SIGTERM)
    ssdcli.train(
        shapes, settings=settings, weights="random", device="cpu,cpu", out="run", listen=events.append
    )
    assert [type(event).__name__ for event in events] == [
        "Checked",
        "Planned",
        "Stepped",
        "Stepped",
        "Validated",
    ]
    assert last("run")[1].training.step == 2 and signal.getsignal(signal.SIGTERM) == handler
