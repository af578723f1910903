"""Configs, run folders, training and scoring."""
