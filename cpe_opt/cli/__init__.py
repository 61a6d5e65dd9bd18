"""The `cpe-opt` command line: a thin layer on `Study`."""

from cpe_opt.cli.app import main

__all__ = ["main"]
