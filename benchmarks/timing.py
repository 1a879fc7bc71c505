"""Clocks for the benchmarks."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

SSD = [sys.executable, "-m", "ssdcli"]


def in_turn(jobs: dict[str, Callable[[], object]], rounds: int, warm_up: bool = True) -> dict[str, float]:
    """Median seconds for each job. They take turns, so that a noisy machine treats them alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + warm_up):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(own[warm_up:]) for name, own in times.items()}


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def peak_memory(*command: object) -> tuple[float, float]:
    """Seconds and peak resident megabytes of a process of its own."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - began, peak / 1e6
