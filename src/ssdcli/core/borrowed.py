"""Changes to the process that last only for a block: the library leaves its host as it found it."""

import gc
import logging
import os
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def hidden_module(name: str) -> Iterator[None]:
    """Importing it fails, as if it were not installed."""
    before = sys.modules.get(name)
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]
        sys.modules.update({name: before} if before else {})


@contextmanager
def hide_main_module() -> Iterator[None]:
    """Processes that start in this block do not import the user's script, so it needs no main guard."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def quiet(logger: str) -> Iterator[None]:
    log = logging.getLogger(logger)
    level, handlers = log.level, log.handlers
    log.setLevel(logging.CRITICAL)
    log.handlers = [logging.NullHandler()]  # or a first `logging.warning` would configure the root logger
    try:
        yield
    finally:
        log.setLevel(level)
        log.handlers = handlers
