"""Work on several pictures at once. Decoders and runtimes release the interpreter's lock."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = min(CORES, 8)


def in_threads[Item, Output](
    work: Callable[[Item], Output], items: Iterable[Item], threads: int = THREADS, ahead: int = 2 * THREADS
) -> Iterator[Output]:
    """`map`, a few items ahead. An executor's own `map` would take all the items at once."""
    with ThreadPoolExecutor(threads) as pool:
        futures = (pool.submit(work, item) for item in items)
        waiting = deque(itertools.islice(futures, ahead))
        while waiting:
            yield waiting.popleft().result()
            waiting.extend(itertools.islice(futures, 1))
