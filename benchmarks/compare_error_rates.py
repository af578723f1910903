"""How often `compare`'s intervals miss, on simulated arms that are all equally good."""

import itertools

import numpy as np
import pandas as pd

from stitchwork.studies.intervals import BLOCKS, UNCLEAR, Paired, family_size


def error_rates(arms: int, seeds: int, seed_sd: float, row_sd: float, noisier: float, studies: int) -> dict[str, float]:
    """A run's score varies by 1 through chance on single rows, by `seed_sd` with its seed (`noisier` times that in the
    baseline, as for a task with few labels), and by `row_sd` with rows that suit its arm whatever the seed."""
    random, misses, claims = np.random.default_rng(0), 0.0, 0
    spreads = seed_sd * np.array([noisier, *[1] * (arms - 1)])[:, None, None]
    for _ in range(studies):
        by_block = random.normal(size=(arms, seeds, BLOCKS)) + row_sd * random.normal(size=(arms, 1, BLOCKS))
        by_block = by_block * BLOCKS**0.5 + spreads * random.normal(size=(arms, seeds, 1))
        total = by_block.sum(axis=2, keepdims=True)
        runs = np.concatenate([total / BLOCKS, (total - by_block) / (BLOCKS - 1)], axis=2)
        paired = Paired({str(arm): own for arm, own in enumerate(runs)}, BLOCKS)
        gains = [paired.gain(str(arm), "0", family_size(arms - 1, is_main=arm == 1)) for arm in range(1, arms)]
        misses += np.mean([gain["interval"][0] > 0 or gain["interval"][1] < 0 for gain in gains])
        claims += any(gain["verdict"] != UNCLEAR for gain in gains)
    return {"95% interval misses": misses / studies, "any false verdict": claims / studies}


if __name__ == "__main__":
    names = ["arms", "seeds", "seed_sd", "row_sd", "noisier"]
    noises = [(0, 0, 1), (0, 2, 1), (1, 0.5, 1), (5, 0.5, 1), (1, 0.5, 3), (5, 0.5, 3)]
    cases = [(*size, *noise) for size in itertools.product((2, 4, 7), (2, 3, 5)) for noise in noises]
    rates = pd.DataFrame([error_rates(*case, 1000) for case in cases], pd.MultiIndex.from_tuples(cases, names=names))
    print(rates.round(3).to_string(), rates.groupby("arms").agg(["mean", "max"]).round(3).to_string(), sep="\n\n")
