"""The `tilec` command."""

from tilec.cli.commands import main

__all__ = ["main"]
