"""Lets long work end cleanly on Ctrl-C and other terminating signals."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

ECHO_SECONDS = 0.5  # a launcher passes on a signal that the terminal has sent to its processes already
# These also terminate a process by default. SIGHUP is a closed terminal; schedulers send SIGUSR and SIGXCPU.
OTHER_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGBREAK")
    if hasattr(signal, name)
]


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """A terminating signal sets the event, for the work to notice. A second SIGINT or SIGTERM raises."""
    stop, first = threading.Event(), 0.0

    def request(number: int, frame: object) -> None:
        nonlocal first
        if not stop.is_set():
            first = time.monotonic()
            stop.set()
        elif number not in OTHER_SIGNALS and time.monotonic() - first > ECHO_SECONDS:
            raise KeyboardInterrupt

    # A signal that is ignored, as by nohup, or handled by the caller does not terminate the process.
    others = [number for number in OTHER_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    with handlers_kept((signal.SIGINT, signal.SIGTERM, *others)) as numbers:
        for number in numbers:
            signal.signal(number, request)
        yield stop


@contextmanager
def handlers_kept(numbers: Iterable[int]) -> Iterator[list[int]]:
    """Puts the handlers of these signals back afterwards. Gives those that this thread may set."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if in_main_thread}
    try:
        yield list(before)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
