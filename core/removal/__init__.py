"""Moiré removal: the pipeline and its stages. Importing this package does not import torch."""
