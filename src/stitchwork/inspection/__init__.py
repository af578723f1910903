"""Looking at the data before training: drafting a config, and checking one."""
