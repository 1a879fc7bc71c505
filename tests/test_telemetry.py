"""ONNX Runtime writes a device id under the home directory as soon as its telemetry starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ssdcli.zoo.locate import SAMPLES

EXAMPLE = Path(__file__).parents[1] / "examples/with_onnxruntime.py"


def list_files_written_to_home(*arguments):
    home = Path("home").resolve()
    home.mkdir()
    # A minimal environment: CI and the tests' own variables would disable the telemetry.
    variables = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    subprocess.run([sys.executable, *arguments], env=variables | {"HOME": str(home)}, check=True)
    return [path for path in home.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "ssdcli", "detect", "samples", "--device=cpu"],
        ["-c", "import ssdcli.inference.backends.onnx, os; assert 'ORT_DISABLE_TELEMETRY' not in os.environ"],
    ],
)
def test_detection_writes_no_device_id(arguments):
    assert list_files_written_to_home(*arguments) == []


def test_the_example_writes_no_device_id(exported):
    assert list_files_written_to_home(EXAMPLE, exported(), SAMPLES / "cat.jpg") == []
