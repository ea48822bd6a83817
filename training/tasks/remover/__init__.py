"""Training of removers: recipes, losses and the task."""
