"""Groups of options, each a function that adds them to a command's parser."""

from __future__ import annotations

import argparse
from typing import Any


class Once(argparse.Action):
    """An option that other tools let one repeat. Taking only the last value would drop the others unseen."""

    def __call__(self, parser: argparse.ArgumentParser, found: argparse.Namespace, text: Any, flag: Any = None) -> None:
        earlier = getattr(found, self.dest)
        if earlier is not self.default and earlier != text:
            parser.error(f"this command takes one {flag}, and got {earlier} and {text}")
        setattr(found, self.dest, text)


def add_repeatable(group: argparse._ArgumentGroup, flag: str, dest: str, metavar: str, text: str) -> None:
    """Add an option whose values are collected in a list."""
    group.add_argument(flag, dest=dest, action="append", default=[], metavar=metavar, help=f"{text} (repeatable)")
