"""From tables and folders to batches."""
