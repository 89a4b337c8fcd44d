"""Source code as people name it to pip."""

from pathlib import Path

import pytest

from gpuenv._base.errors import InputError
from gpuenv._core.source_location import SourceLocation
from gpuenv._formats.locations import parse_location, rebased

REPOSITORY = "https://git.example.org/team/tool.git"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"git+{REPOSITORY}", SourceLocation("git", REPOSITORY)),
        (f"git+{REPOSITORY}@release/2.x", SourceLocation("git", REPOSITORY, revision="release/2.x")),
        (f"My_Tool[b, a] @ git+{REPOSITORY}@v2", SourceLocation("git", REPOSITORY, "my-tool", ("a", "b"), "v2")),
        (f"-e git+{REPOSITORY}#egg=tool&subdirectory=py", SourceLocation("git", REPOSITORY, "tool", subdirectory="py")),
        ("git+ssh://git@git.example.org/tool", SourceLocation("git", "ssh://git@git.example.org/tool")),
        ("https://example.org/a-1.tar.gz#sha256=0", SourceLocation("archive", "https://example.org/a-1.tar.gz")),
        ("-e .[dev]", SourceLocation("folder", ".", extras=("dev",), editable=True)),
        ("--editable=src", SourceLocation("folder", "./src", editable=True)),
        ("..\\my project", SourceLocation("folder", "../my project")),
        ("torch[extra]>=2", None),
        ("tool @ https://example.org/tool-1-py3-none-any.whl", None),
    ],
)
def test_forms(text, expected):
    assert parse_location(text) == expected
    assert expected is None or parse_location(str(expected)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("git+https://me:secret@git.example.org/tool", "holds credentials"),
        ("https://git.example.org/team/tool", "not a wheel, an sdist or a git repository"),
        (f"git+{REPOSITORY}@--all", "not a branch"),
        (f"git+{REPOSITORY}#subdirectory=../other", "not a folder inside"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause) as raised:
        parse_location(text)
    assert "secret" not in raised.value.message


def test_a_folder_is_named_from_the_lock():
    assert rebased(parse_location("-e ."), Path("work"), Path("work/locks")).address == ".."
