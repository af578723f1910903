"""A fixed set of augmented views of each photo, which training goes round."""

import hashlib

import numpy as np


class Views:
    """Numbers the views of a split's rows among those of the whole data set, so that its other splits share them.

    A view depends on the photo's bytes and its own number alone, and so is the same in every run.
    """

    def __init__(
        self, contents: np.ndarray, chosen: np.ndarray, each: int = 1, draws: np.ndarray | None = None
    ) -> None:
        """`contents` are all rows' hashes. A chosen row that is drawn n times an epoch gets n times `each` views."""
        photos, places = np.unique(contents, return_inverse=True)
        places, counts = places[chosen], np.full(len(photos), each)
        if draws is not None and not np.allclose(draws, 1):
            counts[:] = 0
            np.maximum.at(counts, places, np.ceil(each * draws - 1e-9).astype(int).clip(min=1))
        self.contents, self.counts, self.firsts = contents[chosen], counts[places], (counts.cumsum() - counts)[places]
        self.total = int(counts.sum())
        self.key = hashlib.sha256(photos.tobytes() + counts.tobytes()).hexdigest()

    def slot(self, row: int, visit: int = 0) -> int:
        return int(self.firsts[row] + visit % self.counts[row])

    def seed_keys(self, row: int, visit: int) -> tuple[int, int]:
        return int(self.contents[row]) % 2**64, int(visit % self.counts[row])
