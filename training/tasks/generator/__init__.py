"""Training of the diffusion generator."""
