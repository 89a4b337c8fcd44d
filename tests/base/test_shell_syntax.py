"""Words and variables come out as each shell takes them."""

import subprocess

import pytest

from gpuenv._base import shell_syntax

AWKWARD = 'it\'s "$HOME" & 50%!'


def test_bash_gets_back_what_was_quoted():
    lines = [
        shell_syntax.assignment("A", AWKWARD, "bash"),
        shell_syntax.prepending("A", "a b", ":", "bash"),
        shell_syntax.command_line(["printenv", "A"], "bash"),
        shell_syntax.removal("A", "bash"),
        shell_syntax.command_line(["echo", AWKWARD], "bash") + '"${A-.}"',
    ]
    printed = subprocess.check_output(["bash", "-c", "\n".join(lines)], text=True)
    assert printed.splitlines() == [f"a b:{AWKWARD}", f"{AWKWARD}."]


@pytest.mark.parametrize(
    ("shell", "line"),
    [
        ("powershell", "& 'C:\\A B\\python' -m '-DA=1.2' 'it\u2019\u2019s' '5%'"),
        ("cmd", '"C:\\A B\\python" -m -DA=1.2 "it\u2019s" "5%"'),
    ],
)
def test_a_command_for_a_windows_prompt(shell, line):
    assert shell_syntax.command_line(["C:\\A B\\python", "-m", "-DA=1.2", "it\u2019s", "5%"], shell) == line


def test_only_a_batch_file_doubles_percent_signs():
    assert shell_syntax.command(["bin/tool", "5%"], "cmd") == 'bin\\tool "5%%"'
    assert shell_syntax.assignment("A", "5%" + shell_syntax.reference("B"), "cmd") == 'set "A=5%%%B%"'
    assert shell_syntax.prepending("A", "5%", ";", "cmd") == 'set "A=5%;%A%"'
