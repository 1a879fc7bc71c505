"""The errors that users see. A message names the file or value, and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

EXTRAS = {"openvino": "openvino", "ncnn": "ncnn", "pnnx": "ncnn", "transformers": "hf"}  # by module


class SsdError(Exception):
    """A failure that the user can act on. The command exits with 1."""


class UsageError(SsdError):
    """A wrong flag, key or value. The command exits with 2."""


class LimitError(SsdError):
    """Input past a stated limit. It is refused, never skipped."""


class Stopped(SsdError):
    """The user asked for a stop, and what was done until then is kept."""


class SsdWarning(UserWarning):
    """In Python, what the command would print as a note."""


@contextmanager
def user_errors() -> Iterator[None]:
    """Turns the failures that come from the machine, not from a fault of ours, into `SsdError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        name = str(error.name).partition(".")[0]
        if name in EXTRAS:
            raise SsdError(f'This needs {name}, which is an extra: pip install ".[{EXTRAS[name]}]"') from None
        raise SsdError(
            f"This needs {name}, which is not installed. The light install only "
            "detects, with ONNX files and the built-in model. For the whole tool, run `pip install .` in "
            "the project's folder."
        ) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SsdError(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.") from None
    except (MemoryError, RuntimeError) as error:
        # torch has no class of its own for this on a CPU.
        signs = "out of memory", "can't allocate memory", "not enough memory"
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise SsdError(
            "Out of memory. For training, pass a smaller --batch-size: gradients are then accumulated."
        ) from None
