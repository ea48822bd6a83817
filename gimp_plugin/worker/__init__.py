"""The worker process that runs the filters. Installed plug-ins start it by calling `main`."""

from .server import main

__all__ = ["main"]
