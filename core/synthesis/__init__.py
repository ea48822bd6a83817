"""Moiré synthesis: patterns, blending, and simulated photos of screens."""
