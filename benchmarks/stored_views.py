"""Validation scores with the default number of stored views, against a new view in every epoch, paired by seed.

With as many stored views as epochs no view is seen twice, as with `views: fresh`, and the seeds share the work.
"""

import numpy as np
from runs import DENSENET, arguments, config, data_sets, run_all, validation_scores

EPOCHS = 10

if __name__ == "__main__":
    options = arguments(__doc__)
    for name in ("bracol", "symptoms"):
        data, scores = data_sets(options.data)[name], {}
        for arm, views in {"never repeated": EPOCHS, "default": None, "five": 5}.items():
            configs = [config(data | {"views": views}, seed, backbone=DENSENET) for seed in options.seeds]
            results = run_all(validation_scores, configs, options.jobs)
            scores[arm] = np.array([result["val/score"] for result in results])
            means = {key: np.mean([own[key] for own in results]) for key in results[0] if key.endswith("accuracy")}
            accuracies = ", ".join(f"{key} {mean:.3f}" for key, mean in means.items())
            print(f"{name}, {arm}: score {scores[arm].mean():.4f} {scores[arm].round(3)}; {accuracies}", flush=True)
            gaps = scores[arm] - scores["never repeated"]
            print(f"  difference {gaps.mean():+.4f}, standard error {gaps.std(ddof=1) / len(gaps) ** 0.5:.4f}")
