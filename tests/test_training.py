import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from builders import DOG, TINY, TINY_SETTINGS, network, photo, shapes_dataset, voc_xml, write, write_labels

from ssdcli import Detector
from ssdcli.cli.app import main
from ssdcli.config.recipe import load_recipe
from ssdcli.models.protocol import Batch
from ssdcli.models.weights import read_weights
from ssdcli.training import loop
from ssdcli.training.distributed import World
from ssdcli.training.trainer import Trainer

STEPS = ["--set=train.steps=12", "--set=train.checkpoint_seconds=0", "--set=loss.mining=random"]
ONE_STEP = [*TINY, "--set=train.steps=1"]


def weights(folder, name="last"):
    return read_weights(Path(folder) / f"{name}.safetensors")


def history(folder):
    rows = csv.DictReader((Path(folder) / "metrics.csv").read_text().splitlines())
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def assert_same_run(a, b):
    for name in ("best", "last"):
        torch.testing.assert_close(weights(a, name)[0], weights(b, name)[0], rtol=0, atol=0)
        assert weights(a, name)[1] == weights(b, name)[1]
    assert history(a) == history(b)


def test_a_run_learns_and_leaves_its_files(trained):
    names = {"config.toml", "best.safetensors", "last.safetensors", "resume.pt", "metrics.csv", "curves.png"}
    assert names <= {path.name for path in trained.iterdir()}
    best = max(float(row["map"]) for row in history(trained))
    card = weights(trained, "best")[1]
    assert best == card.training.scores["map"] > 0.9
    assert card.threshold != 0.5
    assert load_recipe(trained / "config.toml").train.micro_batch == 8


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "unbroken"
    with pytest.raises(SystemExit, match="0"):
        main(["train", f"--dataset={shapes}", *TINY, *STEPS, f"--out={folder}"])
    return folder


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_weights(ssd, shapes, unbroken, number):
    arguments = ["train", "--dataset", shapes, *TINY, *STEPS]
    process = subprocess.Popen(
        [sys.executable, "-m", "ssdcli", *arguments, "--out", "cut"], stderr=subprocess.PIPE
    )
    while not Path("cut/resume.pt").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(number)
    told = process.communicate()[1].decode()
    assert not Path("cut/result.json").exists()
    assert number == signal.SIGKILL or (process.returncode == 1 and "--resume cut" in told)
    ssd("train", "--resume", "cut")
    assert_same_run("cut", unbroken)


@pytest.mark.parametrize("writes", [2, 9, 15, 16, 17])
def test_a_full_disk_loses_only_the_last_steps(ssd, shapes, monkeypatch, unbroken, writes):
    arguments, left = ["train", "--dataset", shapes, *TINY, *STEPS], iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in ssd(*arguments, "--out", "cut", code=1).err
    assert not list(Path("cut").glob("*.partial"))
    ssd(*arguments, "--resume", "cut")
    assert_same_run("cut", unbroken)


def test_a_loss_that_is_not_finite_stops_the_run(ssd, shapes):
    told = ssd("train", "--dataset", shapes, *TINY, *STEPS, "--set=train.lr=1e12", "--out", "run", code=1).err
    assert "not finite" in told and "JPEGImages/train" in told
    assert all(tensor.isfinite().all() for tensor in weights("run")[0].values())


def test_resuming_with_other_settings_or_labels_is_refused(ssd):
    data = shapes_dataset(Path("data"))
    ssd("train", "--dataset", data, *ONE_STEP, "--out", "run")
    assert "finished already" in ssd("train", "--resume", "run").err
    Path("run/result.json").unlink()
    assert "--weights run" in ssd("train", "--resume", "run", "--epochs", 9, code=2).err
    write(data / "Annotations/train00.xml", voc_xml([("red", 1, 1, 30, 30)], size=None))
    assert "not those" in ssd("train", "--resume", "run", code=1).err


@pytest.mark.parametrize("flag", ["--batch-size=12", "--batch-size=4", "--set=detect.max_detections=3"])
def test_the_first_command_can_be_repeated_to_resume(ssd, shapes, flag):
    arguments = ["train", "--dataset", shapes, *TINY, "--set=train.steps=3", flag, "--out=run"]
    ssd(*arguments)
    assert load_recipe("run/config.toml").train.steps == 3
    assert "finished already" in ssd(*arguments, "--resume=run").err


def test_a_run_is_never_overwritten(ssd, shapes, trained):
    assert "--resume" in ssd("train", "--dataset", shapes, "--out", trained, code=1).err
    for _ in range(2):
        ssd("train", "--dataset", shapes, *ONE_STEP)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["shapes-lite", "shapes-lite-2"]
    assert "shapes-lite-2" in ssd("detect", shapes / "JPEGImages/val00.jpg").err.splitlines()[0]


def test_a_dry_run_writes_and_fetches_nothing(ssd, shapes):
    assert tomllib.loads(ssd("train", "--dataset", shapes, "--dry-run").out)["name"] == "lite"
    config = tomllib.loads(ssd("train", "--dataset", "coco", "--data-root", "root", "--dry-run").out)
    assert (config["name"], config["train"]["steps"], config["priors"]["sizes"][0]) == ("ssd300", 400_000, 21)
    assert not list(Path().iterdir())


def test_accumulated_gradients_equal_one_batch():
    torch.manual_seed(0)
    boxes = torch.tensor([[0.1, 0.1, 0.5, 0.6], [0.4, 0.3, 0.9, 0.9]]).expand(6, 2, 4)
    batch = Batch(
        torch.randint(256, (6, 96, 96, 3), dtype=torch.uint8),
        boxes,
        torch.randint(-1, 2, (6, 2)),
        boxes[:, :1] / 2,
    )
    states = []
    for micro in (6, 4, 1):
        settings = [*TINY_SETTINGS, "train.freeze_norm=true", "train.optimizer=sgd", "train.steps=1"]
        config = load_recipe(
            "lite", [*settings, f"train.micro_batch={micro}", "train.lr=1", "loss.matching=iou"]
        )
        trainer = Trainer(network("lite", *TINY_SETTINGS, "loss.matching=iou"), config.train, World("cpu"))
        trainer.step(0, batch)
        states.append(trainer.model.state_dict())
    for state in states[1:]:
        torch.testing.assert_close(state, states[0], atol=1e-5, rtol=1e-4)
    assert not torch.equal(states[0]["head.boxes.0.0.bias"], torch.zeros(4))


@pytest.mark.parametrize("count", [1, 3])
def test_one_class_and_fewer_pictures_than_a_batch(ssd, count):
    write_labels("voc", "data", {f"{n}.jpg": [DOG] for n in range(count)})
    ssd("train", "--dataset", "data", *TINY, "--set=train.steps=3", "--set=model.size=64", "--out", "run")
    ssd("eval", "--dataset", "data", "--weights", "run", "--split", "all", "--out", "scores.json")
    assert json.loads(Path("scores.json").read_text())["per_class"].keys() == {"dog"}


def test_the_cap_on_detections_follows_the_data(ssd):
    crowded = [("dog", 6 * x, 5 * y, 6 * x + 5, 5 * y + 4) for x in range(20) for y in range(15)]
    write_labels("voc", "data", {"a.jpg": crowded, "b.jpg": crowded})
    ssd(
        "train",
        "--dataset",
        "data",
        *ONE_STEP,
        "--set=model.size=256",
        "--set=detect.nms_iou=1",
        "--set=detect.min_score=0",
        "--out",
        "run",
    )
    assert len(Detector.load("run")("data/a.jpg", threshold=0)) >= 300


def test_eval_uses_the_split_that_the_run_saved(ssd):
    write_labels("voc", "data", {f"{n}.jpg": [DOG] for n in range(20)})
    ssd("train", "--dataset", "data", *ONE_STEP, "--out", "run")
    saved = json.loads(Path("run/split.json").read_text())
    write_labels("voc", "data", {f"{n}.jpg": [DOG] for n in range(20, 60)})
    ran = ssd("eval", "--dataset", "data", "--weights", "run")
    assert f"val, {len(saved['val'])} pictures" in ran.out and "has trained on" not in ran.err
    assert "has trained on" in ssd("eval", "--dataset", "data", "--weights", "run", "--split", "train").err
    assert "all, 60 pictures" in ssd("eval", "--dataset=data", "--weights=run", "--split=all").out
    write_labels("voc", "other", {name: [DOG] for name in ("0.jpg", "x.jpg", "y.jpg", "z.jpg")})
    assert "all, 4 pictures" in ssd("eval", "--dataset=other", "--weights=run").out


def test_large_photos_are_decoded_once_and_score_the_same(ssd, shapes, trained, monkeypatch):
    from PIL import Image

    shutil.copytree(shapes, "data")
    for path in Path("data/JPEGImages").iterdir():
        Image.open(path).resize((1280, 960)).save(path)
    opened, real_open = [], Image.open
    monkeypatch.setattr(
        Image, "open", lambda path, **options: opened.append(path) or real_open(path, **options)
    )
    ssd("train", "--dataset", "data", "--weights", trained, *TINY[1:], "--epochs", 4, "--out", "run")
    assert opened.count(Path("data/JPEGImages/val00.jpg")) == 2  # checked, then stored
    assert opened.count(Path("data/JPEGImages/train00.jpg")) == 3  # and tried in a mirror
    ssd("eval", "--dataset", "data", "--weights", "run", "--out", "scores.json")
    assert json.loads(Path("scores.json").read_text())["map"] == pytest.approx(
        weights("run", "best")[1].training.scores["map"]
    )
    assert not list(Path("run").glob(".image-store*"))


def test_train_checks_the_data_first(ssd):
    write_labels("yolo", "data", {"a.jpg": [DOG]})
    photo("data/b.jpg")
    assert "--unlabelled" in ssd("train", "--dataset", "data", *ONE_STEP, code=1).err
    assert not Path("runs").exists()


def test_running_out_of_memory_names_the_remedy(ssd, shapes, monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda *arguments: torch.empty(2**60, dtype=torch.uint8))
    assert "--batch-size" in ssd("train", "--dataset", shapes, *ONE_STEP, code=1).err


def test_a_step_that_float16_skips_leaves_the_momentum_clean():
    settings = [*TINY_SETTINGS, "train.optimizer=sgd", "train.precision=float16", "train.micro_batch=2"]
    trainer = Trainer(
        network("lite", *TINY_SETTINGS), load_recipe("lite", [*settings, "train.steps=9"]).train, World("cpu")
    )
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**100)
    boxes = torch.tensor([[[0.1, 0.1, 0.5, 0.6]]] * 2)
    trainer.step(
        0,
        Batch(
            torch.zeros(2, 96, 96, 3, dtype=torch.uint8),
            boxes,
            torch.zeros(2, 1, dtype=torch.long),
            boxes[:, :0],
        ),
    )
    assert trainer.scaler.get_scale() == 2.0**99
    assert {float(state["momentum_buffer"].abs().max()) for state in trainer.optimiser.state.values()} == {0}


def test_fine_tuning_keeps_the_loss_and_tells_of_seen_pictures(ssd, shapes):
    changes = "--set=augment.flip=false", "--set=loss.classification=softmax"
    ssd("train", "--dataset", shapes, *ONE_STEP, *changes, "--out=run")
    shutil.copytree(shapes, "data")
    write("data/ImageSets/Main/train.txt", "val00\nval01"), write("data/ImageSets/Main/val.txt", "train00")
    ran = ssd("train", "--dataset=data", "--weights=run", "--dry-run")
    assert "knows 2 of the classes" in ran.err and "trained on 1 of the 1 scored" in ran.err
    assert tomllib.loads(ran.out)["augment"]["flip"] is False


def test_a_published_schedule_on_little_data_gets_a_note(ssd, shapes):
    arguments = ["train", "--dataset", shapes, *TINY, "--set=train.schedule=retinanet", "--dry-run"]
    assert "--epochs shortens" in ssd(*arguments).err
    assert "--epochs shortens" not in ssd(*arguments, "--epochs=50").err


@pytest.mark.parametrize("validation_count", [1, 4])
def test_minutes_include_the_last_validation(ssd, shapes, monkeypatch, validation_count):
    seconds = [0.0]

    def charge_seconds(function, cost):
        def run_and_charge(*arguments):
            seconds[0] += cost
            return function(*arguments)

        return run_and_charge

    monkeypatch.setattr(Trainer, "step", charge_seconds(Trainer.step, 2))
    monkeypatch.setattr(
        loop.Validator, "__call__", charge_seconds(loop.Validator.__call__, 1.5 * validation_count)
    )
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: seconds[0]))
    ssd(
        "train",
        "--dataset",
        shapes,
        *TINY,
        f"--set=train.validations={validation_count}",
        "--minutes=1",
        "--out=run",
    )
    assert 54 <= json.loads(Path("run/result.json").read_text())["seconds"] == seconds[0] <= 60


def test_minutes_fit_the_schedule_to_the_pace(ssd, shapes, monkeypatch):
    seconds, step = [0.0], Trainer.step

    def slowing(trainer, number, *more):
        seconds[0] += 1 if number < 10 else 2
        return step(trainer, number, *more)

    monkeypatch.setattr(Trainer, "step", slowing)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: seconds[0]))
    ssd("train", "--dataset", shapes, *TINY, "--minutes=1", "--out=run")
    result = json.loads(Path("run/result.json").read_text())
    assert (result["seconds"], result["steps"]) == (60, 35)
    assert float(history("run")[-1]["lr"]) == pytest.approx(0.01 / 35 / 0.3)  # one step from the end
    assert "not both" in ssd("train", "--dataset", shapes, "--minutes=1", "--epochs=1", code=2).err
