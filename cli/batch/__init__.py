"""Batch processing of files: planning jobs, naming outputs and running them."""
