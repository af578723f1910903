"""Loss balancing: methods that decide how much each task counts in a step."""
