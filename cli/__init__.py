"""The `moirekit` command line. Commands import torch and pyvips lazily, so that `--help` is fast."""
