"""Tuning for the whole process. That is the command's to do: the library leaves its host as it found it."""

import ctypes
import gc
import os
import platform
import warnings


def tune_process() -> None:
    # Our own messages say it better. OpenCV reads these when it first needs them.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # torch's threads spin while they wait. On a busy machine that takes the core from the one they wait for.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    gc.set_threshold(100_000)  # imports make many objects, and next to no garbage
    _allow_large_pictures()
    _keep_freed_memory()


def _allow_large_pictures() -> None:
    """Pillow's own guard is lower than ours. It refuses at twice this number, and only warns below that."""
    from PIL import Image

    from ssdcli.core.images import MAX_PIXELS

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each step would page its activations in anew."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in trim_threshold, mmap_threshold:
            ctypes.CDLL(None).mallopt(option, 2**30)
