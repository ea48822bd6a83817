"""Training tasks, each with its recipes and losses."""
