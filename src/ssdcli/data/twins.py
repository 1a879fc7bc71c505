"""The one notion of pictures of the same source: copies, augmented versions, and neighbouring frames."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ssdcli.core.types import Array
from ssdcli.data.clips import find_frame_pairs, normalize_patches
from ssdcli.data.inspection import THUMBNAIL, Photo

# Near-identical thumbnails correlate at least this well, and differ by at most so many levels on average.
MIN_CORRELATION, MAX_DIFFERENCE = 0.98, 24
FRAME_CORRELATION = 0.85  # enough for pictures whose numbers follow each other
BANDS, BITS = 16, 16  # hashing finds a near-identical pair 999 times in 1,000
WINDOW = 64  # a longer run of alike photos is joined as a chain
PAIRS_AT_ONCE = 1024  # bounds the memory
MAX_VERSIONS = 50  # more files than this that share a name are no versions of one photo
_ROBOFLOW = re.compile(r"(?:_(?:jpe?g|png|bmp|webp))?\.rf\.\w+$", re.IGNORECASE)
_CHANGES = "aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|bright(?:ness)?|blur|noise|copy"
_AUGMENTED = re.compile(rf"[-_ ]+\(?(?:{_CHANGES})(?![a-z]).*", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")


def group_by_source(photos: Mapping[Path, Photo]) -> dict[str, int]:
    """A number for each digest. Twins share one, and so do twins of twins."""
    from scipy.sparse import coo_array, csgraph

    paths, facts = list(photos), list(photos.values())
    digests, first, copy_of = np.unique([p.digest for p in facts], return_index=True, return_inverse=True)
    thumbnails = np.frombuffer(b"".join(facts[at].thumbnail for at in first), np.uint8).reshape(
        -1, *THUMBNAIL
    )
    shapes = _shapes(thumbnails)
    frame_keys = list(map(frame_order, paths))
    frames = copy_of[_neighbouring_numbers(paths, frame_keys)]
    links = np.concatenate(
        [
            *_near_identical(thumbnails, shapes),
            copy_of[_versions_of_one_name(paths)],
            copy_of[find_frame_pairs(paths, frame_keys, thumbnails[copy_of])],
            *(pairs[:, _correlation(shapes, *pairs) >= FRAME_CORRELATION] for pairs in _in_parts(frames)),
        ],
        axis=1,
    )
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), (len(digests), len(digests)))
    return dict(zip(digests.tolist(), csgraph.connected_components(graph)[1].tolist(), strict=True))


def frame_order(path: Path) -> tuple[str, str, int]:
    """Sorts a clip's frames by their numbers, so that frame10 comes after frame9."""
    stem = _ROBOFLOW.sub("", path.stem)
    match = _NUMBERED.fullmatch(stem)
    return (match[1], match[3], int(match[2])) if match else (stem, "", -1)


def _shapes(thumbnails: Array) -> Array:
    """Unit vectors, whose products are correlations."""
    return normalize_patches(thumbnails).reshape(len(thumbnails), -1)


def _in_parts(pairs: Array) -> list[Array]:
    return np.array_split(pairs, 1 + pairs.shape[1] // PAIRS_AT_ONCE, axis=1)


def _correlation(shapes: Array, a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", shapes[a], shapes[b])


def _near_identical(thumbnails: Array, shapes: Array) -> Iterator[Array]:
    """(2, n) pairs that look the same, also when one is mirrored or turned.

    Only pictures on the same side of BITS random planes are compared, which keeps the work near linear.
    """
    count = len(thumbnails)
    pixel_order = np.arange(thumbnails[0].size).reshape(THUMBNAIL)
    poses = np.stack([np.rot90(x, turns).ravel() for x in (pixel_order, pixel_order.T) for turns in range(4)])
    flat = thumbnails.reshape(count, -1)
    for planes in np.random.default_rng(0).standard_normal((BANDS, flat.shape[1], BITS), np.float32):
        # Each picture is hashed in all 8 poses, and goes by the one with the lowest key, as its twins do.
        posed_planes = planes[poses.argsort(axis=1)].transpose(1, 0, 2).reshape(flat.shape[1], -1)
        all_keys = (shapes @ posed_planes > 0).reshape(count, len(poses), BITS) @ (1 << np.arange(BITS))
        for keys, pose in (
            (all_keys[:, 0], np.zeros(count, int)),
            (all_keys.min(axis=1), all_keys.argmin(axis=1)),
        ):
            for pairs in _in_parts(_equal_keys(keys)):
                yield pairs[:, _alike(flat, shapes, pairs, poses[pose[pairs]])]


def _equal_keys(keys: Array) -> Array:
    order = np.argsort(keys, kind="stable")
    pairs = [np.zeros((2, 0), int)]
    for gap in range(1, min(len(order), WINDOW)):
        meet = np.flatnonzero(keys[order[gap:]] == keys[order[:-gap]])
        pairs.append(np.stack([order[meet], order[meet + gap]]))
    return np.concatenate(pairs, axis=1)


def _alike(flat: Array, shapes: Array, pairs: Array, orders: Array) -> Array:
    """Says it of each of (2, n) pairs, once their pixels are put in (2, n, pixels) `orders`."""
    alike = np.einsum("ij,ij->i", *shapes[pairs[..., None], orders]) >= MIN_CORRELATION
    first, second = flat[pairs[:, alike, None], orders[:, alike]].astype(int)
    alike[alike] = np.abs(first - second).mean(axis=1) <= MAX_DIFFERENCE
    return alike


def _versions_of_one_name(paths: Sequence[Path]) -> Array:
    """(2, n) pairs such as a_jpg.rf.1f3e and a_jpg.rf.90c2, or a and a_flipped."""
    versions = defaultdict(list)
    stems = [_ROBOFLOW.sub("", path.stem) for path in paths]
    originals = set(stems)
    for at, stem in enumerate(stems):
        original = _AUGMENTED.sub("", stem)  # but "black_rot_7" is no turned "black"
        versions[original if original in originals else stem].append(at)
    pairs = [
        (at, other)
        for stem, own in versions.items()
        if 1 < len(own) <= MAX_VERSIONS
        for at in own
        if paths[at].stem != stem  # plain namesakes in two folders are strangers
        for other in own
    ]
    return np.array(pairs, int).reshape(-1, 2).T


def _neighbouring_numbers(paths: Sequence[Path], frames: Sequence[tuple[str, str, int]]) -> Array:
    """(2, n) pairs that follow each other in a numbered series, within a folder or across the folders."""
    across = sorted(range(len(paths)), key=frames.__getitem__)
    within = sorted(across, key=lambda at: paths[at].parts[:-1])
    pairs = [
        (a, b)
        for order in (across, within)
        for a, b in itertools.pairwise(order)
        if frames[a][:2] == frames[b][:2] and frames[a][2] >= 0
    ]
    return np.array(pairs, int).reshape(-1, 2).T
