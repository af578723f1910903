"""CrossStitch's validation score on BRACOL by the units' learning rate, for an adaptive optimiser and for SGD."""

import pandas as pd
from runs import DENSENET, arguments, config, data_sets, run_all, validation_scores

RATES = {"adamw": 3e-3, "sgd": 3e-2}

if __name__ == "__main__":
    options = arguments(__doc__)
    leaves = data_sets(options.data)["bracol"]
    cases = [(name, ratio, seed) for name in RATES for ratio in (1, 10, 100) for seed in options.seeds]
    configs = [
        config(leaves, seed, "CrossStitch", backbone=DENSENET, optimizer=name, lr=RATES[name], stitch_lr_ratio=ratio)
        for name, ratio, seed in cases
    ]
    frame = pd.DataFrame(run_all(validation_scores, configs, options.jobs), pd.MultiIndex.from_tuples(cases))
    shown = frame[["val/score", "val/stress/accuracy", "val/severity/accuracy"]]
    print(shown.groupby(level=[0, 1]).agg(["mean", "std"]).round(3).to_string())
