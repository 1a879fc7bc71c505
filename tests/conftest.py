import functools
import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

os.environ["HF_HUB_OFFLINE"] = "1"  # tests never reach the network
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime directly

import huggingface_hub  # noqa: F401 (it must find its cache before the tests move ours)
import pytest
from builders import TINY, shapes_dataset

import ssdcli
from ssdcli.cli.app import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not os.environ.get("SSD_TEST_DATA"):
        pytest.skip("SSD_TEST_DATA is not set")
    for marker in item.iter_markers("backbone"):
        from huggingface_hub import try_to_load_from_cache

        if not isinstance(try_to_load_from_cache(f"timm/{marker.args[0]}", "model.safetensors"), str):
            pytest.skip(f"timm/{marker.args[0]} is not downloaded")
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def real():
    return Path(os.environ["SSD_TEST_DATA"])


@pytest.fixture
def ssd(capsys):
    """Runs the command in this process, and checks its exit code."""

    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main([str(argument) for argument in arguments])
        ran = Ran(end.value.code, *capsys.readouterr())
        assert ran.code == code, ran.err
        return ran

    return run


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return shapes_dataset(tmp_path_factory.mktemp("data") / "shapes")


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A run that has learnt `shapes`."""
    folder = tmp_path_factory.mktemp("runs") / "trained"
    with pytest.raises(SystemExit, match="0"):
        main(["train", f"--dataset={shapes}", f"--out={folder}", *TINY, "--set=train.steps=150"])
    return folder


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    """Gives the path of `trained`, exported with these arguments. That takes seconds, so it is shared."""

    @functools.cache
    def export(target="onnx", **form):
        if not find_spec(target):
            pytest.skip(f"{target} is not installed")
        out = tmp_path_factory.mktemp("export") / ("model.onnx" if target == "onnx" else "model")
        return ssdcli.export_model(trained, out, target=target, **form).path

    return export
