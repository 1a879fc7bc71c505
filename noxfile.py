"""`nox` runs every check. Most sessions share your environment, because torch is several gigabytes."""

import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "tests", "types"]
LIGHT_MEGABYTES = 450


@nox.session
def lint(session: nox.Session) -> None:
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    parallel = "-n", "auto", "--maxprocesses=4", "--dist=worksteal"
    session.run("pytest", *parallel, *session.posargs, env={"OMP_NUM_THREADS": "1"})


@nox.session(venv_backend="venv")
def light(session: nox.Session) -> None:
    """Makes the light install as the README says, weighs it, and detects with it."""
    session.install("--upgrade", "pip")
    session.install("--group", "detect")
    session.install("--no-deps", ".")
    files = (path for path in Path(session.virtualenv.location).rglob("*") if not path.is_symlink())
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    session.log(f"The light install takes {megabytes:.0f} MB")
    if megabytes > LIGHT_MEGABYTES:
        session.error(f"That is over {LIGHT_MEGABYTES} MB.")
    session.run("python", "tests/light_install.py")


@nox.session
def gpu(session: nox.Session) -> None:
    """The CUDA tests, and the times beside torchvision. It downloads nothing."""
    offline = {"HF_HUB_OFFLINE": "1"}
    session.run("pytest", "-m", "cuda", env=offline)
    session.run("python", "benchmarks/gpu.py", env=offline)


@nox.session(venv_backend="venv", reuse_venv=True)
def yolo(session: nox.Session) -> None:
    """Times us beside Ultralytics, which is AGPL, and so stays in this environment."""
    session.install("ultralytics", "onnx", "onnxruntime", "onnxscript")
    script = "benchmarks/beside_yolo.py", "--python", f"{session.bin}/python"
    session.run(sys.executable, *script, *session.posargs, external=True)


@nox.session
def benchmark(session: nox.Session) -> None:
    """nox -s benchmark -- NAME [ARGUMENTS], where NAME is a script in benchmarks/."""
    name, *arguments = session.posargs or ["speed"]
    session.run("python", f"benchmarks/{name}.py", *arguments)
