"""Telling tokens from the folders that people and servers name."""

import pytest

from gpuenv._base.url_tokens import looks_like_token, storage_folders, tokens_in_link

HASH = "0123456789abcdef" * 4
UUID = "01234567-89ab-cdef-0123-456789abcdef"
WHEEL = "my_tool-1.0%2Bgit1a2b3c4d5e-py3-none-any.whl"


@pytest.mark.parametrize(
    "folder", ["ai4science", "MLPlatform", "computervisiongroup", "py310cu121torch24", "k8s2prod", "pypi-local-2024"]
)
def test_a_name_is_no_token(folder):
    assert not looks_like_token(folder)


@pytest.mark.parametrize("folder", ["Zq81xK3vT9mW2rLp", "x7k2m9q4w1", "glpat-aB3dE5gH7jK9mN1pQ3sT", HASH[:20], UUID])
def test_random_text_is_a_token(folder):
    assert looks_like_token(folder)


@pytest.mark.parametrize(
    ("folders", "shared"),
    [
        (f"/packages/ab/cd/{HASH[4:]}", "/packages"),
        (f"/root/team/+f/{HASH[:3]}/{HASH[3:16]}", "/root/team/+f"),
        ("/repository/team/packages/my-tool/1.0+git1a2b3c4d5e", "/repository/team/packages"),
        (f"/org/{UUID}/download/my-tool/1.0", f"/org/{UUID}/download"),
        ("/projects/42", "/projects/42"),
    ],
)
def test_a_files_own_folders_are_neither_tokens_nor_part_of_its_index(folders, shared):
    assert "/".join(storage_folders(f"{folders}/{WHEEL}")) == shared
    assert tokens_in_link(f"{folders}/{WHEEL}") == []


def test_a_hexadecimal_token_above_the_files_is_found():
    assert tokens_in_link(f"/{HASH[:32]}/team/{HASH}/{WHEEL}") == [HASH[:32]]
