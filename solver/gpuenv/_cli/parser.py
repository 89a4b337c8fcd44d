"""The grammar of the command line."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from gpuenv import __version__
from gpuenv._base.errors import InputError
from gpuenv._cli.options import Once, repeated
from gpuenv._cli.options import environment as env
from gpuenv._cli.options.doctor import doctor
from gpuenv._cli.options.host import field, host
from gpuenv._cli.options.request import dated_request, first_request, request, whole_request
from gpuenv._cli.options.toolchain import toolchain

_EPILOG = """\
examples:
  {0} create --framework torch
  {0} plan --framework torch --gpu "GTX 1080 Ti" --driver 580
  {0} create --file conda-lock.yml

exit status:
  0 works (or a caveat), 1 fails, 2 bad input, 3 unknown,
  4 network, installer or disk
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        """Stray words are reported by the command that got them, whose help is the one to read."""
        parsed, stray = super().parse_known_args(*arguments, **options)
        if stray:
            wants_flag = stray[0][:1].isalpha() and getattr(parsed, "frameworks", None) == []
            fix = f"For a framework, write --framework {stray[0]}. " * wants_flag
            raise InputError(f"Unrecognized arguments: {' '.join(stray)}.", f"{fix}See {self.prog} --help.")
        return parsed, stray

    def error(self, message: str) -> NoReturn:
        from difflib import get_close_matches

        fix = f"See {self.prog} --help."
        for action in (action for action in self._actions if action.choices and not action.option_strings):
            choices, typed = list(action.choices or ()), re.search(r"invalid choice: '(.*?)'", message)
            if typed and (close := get_close_matches(typed[1], choices, n=1)):
                message, fix = (
                    f"unknown {str(action.metavar or action.dest).lower()} {typed[1]!r}",
                    f"Did you mean {close[0]}?",
                )
            elif "are required" in message:
                fix = f"Choose from {', '.join(choices)}."
        raise InputError(f"{message[0].upper()}{message[1:]}.", fix)


def _strict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="exit with 1 on a caveat")


def _checked(parser: argparse.ArgumentParser) -> None:
    text = "an environment.yml, requirements.txt, pyproject.toml, a lock, or pip freeze or conda list output"
    parser.add_argument("--file", action=Once, metavar="FILE", help=f"{text}; - is standard input")


def _shown(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("filters")
    repeated(group, "--framework", "frameworks", "SPEC", "torch, 'tensorflow<2.11', cudnn...")
    group.add_argument("--cuda", metavar="VERSION", help="such as 12 or 12.6")
    group.add_argument("--cpu", action="store_true", help="list CPU builds, not CUDA builds")
    repeated(group, "--source", "sources", "NAME", "conda, pypi, pytorch, nvidia or nuget")
    parser.add_argument("--evidence", action="store_true", help="name the artifact or document behind each row")


def _updated(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("measuring")
    repeated(group, "--framework", "frameworks", "SPEC", "only this; with versions, those instead of the newest")
    repeated(group, "--source", "sources", "NAME", "pypi, pytorch or nvidia; default: GPUENV_SOURCES, or all")
    repeated(group, "--platform", "platforms", "NAME", "default: this machine's")
    sharing = parser.add_argument_group("sharing, instead of measuring").add_mutually_exclusive_group()
    sharing.add_argument("--from", dest="shared", metavar="FILE|URL", help="take a site's shared copy")
    sharing.add_argument("--export", metavar="FILE", help="write this machine's updates and site rows as such a copy")


def _shell(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh", "powershell"), type=str.lower)
    parser.epilog = 'In ~/.bashrc: eval "$(gpuenv completion bash)"'


_Groups = tuple[Callable[[argparse.ArgumentParser], object], ...]
_COMMANDS: tuple[tuple[str, str, _Groups], ...] = (
    ("detect", "Print this machine's driver, GPUs and platform.", (field, host)),
    ("plan", "Choose builds, and say why newer ones were passed over.", (_strict, dated_request, host)),
    (
        "lock",
        "Write a pinned environment.yml and conda-lock.yml.",
        (_strict, env.lock_check, first_request, host, env.output),
    ),
    (
        "create",
        "Lock, install and verify an environment.",
        (_strict, first_request, host, env.place, env.first_installation, env.output),
    ),
    (
        "add",
        "Add packages or hosts to a lock and its environment.",
        (_strict, env.added, whole_request, host, env.change),
    ),
    ("remove", "Take packages out of a lock and its environment.", (_strict, env.removed, env.change)),
    ("update", "Move a lock and its environment to the newest that fits.", (_strict, env.updated, host, env.change)),
    ("export", "Write a lock as a requirements.txt, an explicit list or a Dockerfile.", (env.exported,)),
    ("download", "Fetch a lock's packages, to install them without a network.", (env.downloaded,)),
    ("verify", "Run real GPU work in an environment (default: the active one).", (_strict, env.place)),
    ("check", "Judge named builds, or a file, on a host.", (_strict, _checked, request, host)),
    ("doctor", "Name the cause of a broken GPU setup, and the fix.", (_strict, doctor, request, host)),
    ("toolchain", "Say what compiles a framework, or extensions for it.", (_strict, toolchain, host)),
    ("completion", "Print a script that makes Tab complete gpuenv's commands.", (_shell,)),
)
_MATRIX: tuple[tuple[str, str, _Groups], ...] = (
    ("show", "List which versions go together; with a host, those that run on it.", (_shown, host)),
    ("update", "Measure releases that are newer than the database.", (_updated,)),
)


def _add(
    commands: Any, table: tuple[tuple[str, str, _Groups], ...], words: Sequence[str] | None, module_prefix: str = ""
) -> None:
    for name, summary, groups in table:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(module=module_prefix + name)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        for add in groups if words is None or name in words else ():
            add(command)


def build_parser(program: str, words: Sequence[str] | None = None) -> argparse.ArgumentParser:
    """With `words`, only the commands among them get their options, which saves time."""
    description = "Create a pinned GPU environment, and prove that it works."
    parser = _Parser(prog=program, description=description, epilog=_EPILOG.format(program))
    parser.add_argument("--version", action="version", version=f"gpuenv {__version__}")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add(commands, _COMMANDS, words)
    matrix = commands.add_parser("matrix", help="Show or update the compatibility database.")
    _add(matrix.add_subparsers(required=True, metavar="ACTION"), _MATRIX, words, "matrix_")
    return parser
