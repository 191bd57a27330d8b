"""The `synthetic-zipf` command."""

from synthetic_zipf.cli.commands import main

__all__ = ["main"]
