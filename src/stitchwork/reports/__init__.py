"""What a run shows: the terminal, log files, plots and W&B."""
