"""Many trainings at once: `compare`, `tune` and the scikit-learn estimator."""
