"""Training of the screen detector."""
