"""Model distribution: checkpoint import, model cards and Hub upload."""
