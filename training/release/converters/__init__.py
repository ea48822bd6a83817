"""Conversion of published ESDNet and UniDemoiré checkpoints to model directories."""
