"""64-bit perceptual hashes, by which a model recognizes near-duplicates of images that are not at hand."""

from collections.abc import Sequence

import cv2
import numpy as np

from ssdcli.core.types import Array
from ssdcli.data.inspection import THUMBNAIL

MAX_DISTANCE = 6  # differing bits between near-duplicates; unrelated images differ in about 32
FREQUENCY_COUNT = 8  # along each axis
MAX_COMPARISONS = 2**22  # at once, which bounds the memory
HASH_TYPE = np.dtype(">u8")


def compute_hashes(thumbnails: Sequence[bytes]) -> Array:
    """(n, 8): a hash for each flip and quarter turn of each thumbnail. Column 0 is the unchanged pose."""
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, *THUMBNAIL).astype(np.float32)
    basis = cv2.dct(np.eye(THUMBNAIL[0], dtype=np.float32), flags=cv2.DCT_ROWS).T[:FREQUENCY_COUNT]
    columns = []
    for transposed in pixels, pixels.transpose(0, 2, 1):
        for turns in range(4):
            spectra = (basis @ np.rot90(transposed, turns, (1, 2)) @ basis.T).reshape(-1, FREQUENCY_COUNT**2)
            bits = spectra > np.median(spectra, axis=1, keepdims=True)
            columns.append(np.packbits(bits, axis=1).view(HASH_TYPE))
    return np.hstack(columns).astype(np.uint64)


def encode_hashes(hashes: Array) -> str:
    return np.unique(hashes).astype(HASH_TYPE).tobytes().hex()


def decode_hashes(text: str) -> Array:
    return np.frombuffer(bytes.fromhex(text), HASH_TYPE).astype(np.uint64)


def match_hashes(queries: Array, known: Array) -> Array:
    """For each row of `queries`, whether one of its poses is within MAX_DISTANCE of a hash in `known`."""
    chunks = np.array_split(queries, 1 + queries.size * len(known) // MAX_COMPARISONS)
    matches = [
        (np.bitwise_count(chunk[..., None] ^ known) <= MAX_DISTANCE).any(axis=(1, 2)) for chunk in chunks
    ]
    return np.concatenate(matches)
