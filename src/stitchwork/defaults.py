"""The defaults that both `fit` and `init` need. docs/results.md has the measurements behind them."""

DEFAULT_BACKBONE = "convnext_tiny.in12k_ft_in1k"
DEFAULT_UNFREEZE = 0.2
DEFAULT_EPOCHS = 10
