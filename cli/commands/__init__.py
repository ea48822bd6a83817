"""The subcommands of `moirekit`."""
