"""Finding photos that are copies of one another, though resized, recompressed or brightened."""

import hashlib

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

SIDE, COLOUR_SIDE = 16, 4
THUMBNAIL_BYTES = SIDE**2 + 2 * COLOUR_SIDE**2
LEAST_CONTRAST = 4.0  # grey levels; flatter photos all look alike
# What copies may differ by. Shapes are thumbnails scaled to a mean of 0 and a deviation of 1.
SHAPE_ON_AVERAGE, SHAPE_ANYWHERE, COLOUR_LEVELS, GREY_LEVELS = 0.1, 0.4, 6, 40
MOST_COPIES = 8
CHUNK = 8192


def thumbnail(image: Image.Image) -> np.ndarray:
    """Brightness at 16×16 and colour at 4×4, as bytes."""
    grey, *colours = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("YCbCr").split()
    planes = [grey, *(colour.reduce(SIDE // COLOUR_SIDE) for colour in colours)]
    return np.frombuffer(b"".join(plane.tobytes() for plane in planes), np.uint8)


def find_copies(thumbnails: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A number for each of the thumbnails at the `chosen` positions, which copies share.

    Each is compared only with its nearest neighbours in a k-d tree. Where more than MOST_COPIES would be joined,
    they are a kind of scene rather than one photo, and only those that pass a stricter test stay joined.
    """
    # Equal thumbnails are searched once: a tree cannot part them, so they would all be compared with each other.
    keys = np.concatenate([_keys(thumbnails[part], part) for part in _chunks(chosen)])
    _, distinct, inverse = np.unique(keys, return_index=True, return_inverse=True)
    count = len(distinct)
    pairs, differences = _close_pairs(thumbnails, chosen[distinct])
    copies, undecided = np.arange(count), np.ones(count, dtype=bool)
    for tolerance in (1, 1 / 2, 1 / 4):
        ends = pairs[differences <= tolerance].T
        sets = connected_components(coo_array((np.ones(ends.shape[1]), ends), shape=(count, count)), directed=False)[1]
        _, firsts, sizes = np.unique(sets, return_index=True, return_counts=True)
        settled = undecided & (sizes[sets] <= MOST_COPIES)
        copies[settled] = firsts[sets[settled]]
        undecided &= ~settled
    return distinct[copies[inverse]]


def _chunks(positions: np.ndarray) -> list[np.ndarray]:
    return [positions[start : start + CHUNK] for start in range(0, len(positions), CHUNK)]


def _keys(thumbnails: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A hash of each thumbnail, or of its position if it is too flat to tell a copy by."""
    hashes = [int.from_bytes(hashlib.blake2b(own, digest_size=8).digest(), signed=True) for own in thumbnails]
    return np.where(_shapes(thumbnails).any(axis=1), hashes, positions)


def _close_pairs(thumbnails: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of positions in `chosen`, shaped (pairs, 2), and how much each pair differs."""
    outlines = np.concatenate([_outlines(thumbnails[part]) for part in _chunks(chosen)])
    detailed = np.flatnonzero(outlines.any(axis=1))
    tree = KDTree(outlines[detailed], leafsize=32)
    pairs, differences = [np.empty((0, 2), np.int32)], [np.empty(0, np.float32)]
    for own in _chunks(tree.indices):  # in the tree's order, which keeps its nodes in the CPU's cache
        # With `eps`, the search may settle for nearly the nearest, and so its time does not explode in a crowd.
        _, near = tree.query(tree.data[own], MOST_COPIES + 1, eps=2, distance_upper_bound=SHAPE_ON_AVERAGE, workers=-1)
        for other in near.T:
            found = (other < tree.n) & (other != own)
            first, second = detailed[own[found]], detailed[other[found]]
            difference = _difference(thumbnails[chosen[first]], thumbnails[chosen[second]])
            pairs.append(np.column_stack([first, second])[difference <= 1].astype(np.int32))
            differences.append(difference[difference <= 1])
    return np.concatenate(pairs), np.concatenate(differences)


def _shapes(thumbnails: np.ndarray) -> np.ndarray:
    """Zero for a flat photo."""
    grey = thumbnails[:, : SIDE**2].astype(np.float32)
    contrast = grey.std(axis=1, keepdims=True)
    return (grey - grey.mean(axis=1, keepdims=True)) / np.where(contrast < LEAST_CONTRAST, np.inf, contrast)


def _outlines(thumbnails: np.ndarray) -> np.ndarray:
    """The shapes' 15 lowest frequencies. Two outlines are never further apart than their shapes are on average."""
    frequencies = dctn(_shapes(thumbnails).reshape(-1, SIDE, SIDE), axes=(1, 2), norm="ortho")
    return frequencies[:, :4, :4].reshape(-1, 16)[:, 1:] / SIDE


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Up to 1 for copies."""
    shape, levels = np.abs(_shapes(first) - _shapes(second)), first.astype(np.float32) - second
    shares = [
        np.sqrt(np.square(shape).mean(axis=1)) / SHAPE_ON_AVERAGE,
        shape.max(axis=1) / SHAPE_ANYWHERE,
        np.abs(levels[:, SIDE**2 :]).max(axis=1) / COLOUR_LEVELS,
        np.abs(levels[:, : SIDE**2]).max(axis=1) / GREY_LEVELS,
    ]
    return np.max(shares, axis=0)
