"""Runs a function once for each of several devices, under torch's elastic launcher."""

import multiprocessing
import os
import signal
import threading
import uuid
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue
from typing import Any

import torch
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from ssdcli.core.borrowed import environment, quiet
from ssdcli.core.errors import SsdError, Stopped, user_errors
from ssdcli.core.interrupts import handlers_kept
from ssdcli.core.threads import CORES

Send = Callable[[Any], None]
SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
]


def launch[Value](work: Callable[[Send], Value], processes: int, receive: Send) -> Value:
    """Returns the first process's value, or raises the first error. `receive` gets what `work` sends."""
    queue: SimpleQueue = multiprocessing.get_context("spawn").SimpleQueue()
    errors: list[SsdError] = []

    def pass_on() -> None:
        for message in iter(queue.get, None):
            (errors.append if isinstance(message, SsdError) else receive)(message)

    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=processes,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        local_addr="127.0.0.1",
        max_restarts=0,
    )
    listener = threading.Thread(target=pass_on, daemon=True)
    listener.start()
    try:
        with handlers_kept(SIGNALS), environment(), quiet("torch.distributed"):
            return elastic_launch(config, _run)(work, queue, processes)[0]
    except SignalException:
        failure: SsdError = Stopped("Stopped.")
    except ChildFailedError as error:
        rank, first = error.get_first_failure()
        if isinstance(first.message, dict):  # a fault of ours, with its traceback
            failure = SsdError(f"Process {rank} failed: {first.message.get('message')}")
        else:
            failure = SsdError(f"Process {rank} ended with code {first.exitcode}. Memory may have run out.")
    finally:
        queue.put(None)
        listener.join()
    raise next(iter(errors), failure)


def _run[Value](work: Callable[[Send], Value], queue: SimpleQueue, processes: int) -> Value:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(CORES // processes, 1))
    try:
        with user_errors():
            return work(queue.put)
    except SsdError as error:
        queue.put(error)
        raise SystemExit(1) from None  # so that the launcher ends the others
    except KeyboardInterrupt:
        raise SystemExit(1) from None
