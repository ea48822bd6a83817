"""Simulators that turn clean images into degraded training images."""
