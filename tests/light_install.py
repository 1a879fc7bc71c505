"""What the light install must do. `nox -s light` runs this in one, without pytest or torch."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from builders import clip

import ssdcli
from ssdcli.zoo.locate import BUILTIN, SAMPLES


def ssd(command, code=0):
    ran = subprocess.run([sys.executable, "-m", "ssdcli", *command.split()], capture_output=True, text=True)
    assert ran.returncode == code and "Traceback" not in ran.stderr, (command, ran.stderr)
    return ran


def main():
    assert not importlib.util.find_spec("torch")
    Path("nvidia-smi").touch(0o755)  # a driver must not make it ask for torch
    os.environ["PATH"] = f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"
    shutil.copy(BUILTIN.with_suffix(".onnx"), "model.onnx")
    for flags in "", "--tile 256", "--weights model.onnx":
        entries = json.loads(ssd(f"detect samples --draw drawn {flags}").stdout)
        labels = [{detection["label"] for detection in entry["detections"]} for entry in entries]
        assert "cat" in labels[0] and "cup" in labels[1] and "person" in labels[2], (flags, labels)
    assert len(ssd(f"detect {clip('clip.mp4', 5)} --track").stdout.splitlines()) == 5
    assert "pip install av" in ssd("detect clip.mp4 --draw drawn", code=1).stderr
    assert len(list(Path("drawn").iterdir())) == 3
    ssd("detect samples --format voc --out labels")
    assert ssdcli.Detector.load()(SAMPLES / "cat.jpg").names == ["cat"]
    data = f"labels --images {SAMPLES}"
    for command in f"train --dataset {data}", f"eval --dataset {data}", f"check {data}", "export":
        assert "pip install ." in ssd(command, code=1).stderr


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
