import os
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from gpuenv._base import shell_syntax as script
from gpuenv._base.errors import DatabaseError
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.choose import choose
from gpuenv._catalog.toolchain.judge import Judge, Tools
from gpuenv._catalog.toolchain.load import Toolchains
from gpuenv._catalog.toolchain.ranges import parse_tool
from gpuenv._catalog.toolchain.recipe import usual_places, write_recipe
from gpuenv._catalog.toolchain.source_projects import install_notes
from gpuenv._core.model import Host
from gpuenv._core.request import FrameworkSpec, Request

accepted_compilers = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "measure_nvcc.py"))[
    "accepted_compilers"
]

HEADER = """
#if (__GRCO_CLANG_COMPILER__ == 1) && ((__clang_major__ < 16) || (__clang_major__ > 30))
#error -- unsupported Grace clang version!
#if __GNUC__ > 13

#error -- unsupported GNU version!
#if (__clang_major__ >= 31) || (__clang_major__ < 3) || ((__clang_major__ == 3) &&  (__clang_minor__ < 3))
#error -- unsupported HOS clang version!
#if (__clang_major__ >= 19) || (__clang_major__ < 3) || ((__clang_major__ == 3) &&  (__clang_minor__ < 3))
#error -- unsupported clang version!
#if _MSC_VER < 1900 || _MSC_VER >= 1950
#error -- unsupported Microsoft Visual Studio version!
"""


def test_the_header_is_read_past_the_checks_for_other_clangs():
    assert accepted_compilers(HEADER) == {"gcc": "<14", "clang": ">=3.3,<19", "msvc": ">=19.0,<19.50"}
    assert "gcc" not in accepted_compilers(HEADER.replace("> 13", "> 13 || (__GNUC__ == 13 && __GNUC_MINOR__ > 2)"))


def test_every_toolkit_has_its_compilers_and_every_gpu_its_first_nvcc(data, database):
    assert all("gcc" in data.tools.nvcc(toolkit.version).accepts for toolkit in database.cuda.toolkits)
    desktop = {c for kind in database.cuda.architectures if not kind.integrated for c in kind.capabilities}
    assert {str(capability) for capability in desktop - set(data.tools.targets)} == {"2.1"}  # nvcc builds it as 2.0


def test_limits_move_within_a_minor(data):
    limits = [data.tools.nvcc(version).accepts["clang"] for version in ("12.2.91", "12.2.140", "12.2")]
    assert limits == [">=3.3,<16", ">=3.3,<17", ">=3.3,<17"]


def test_what_a_release_was_tested_with_is_accepted_and_gives_a_recipe(data, database):
    for name in data.names:
        builds = database.framework(name).builds if name in database.names else ()
        minors = {tuple(v.split(".")[:2]): v for v in (*(b.version for b in builds), *data.project(name).versions)}
        for version in minors.values():
            host = Host("linux-64", "2.28")
            request = Request((FrameworkSpec(name, f"=={version}"),), cpu=data.project(name).device != "gpu")
            judge = Judge(choose(request, host, data, "source"), Tools(), data)
            assert write_recipe(judge, usual_places(judge)).commands, version
            for tool in ("gcc", "clang", "bazel"):
                if tested := judge.rows.tested_with(tool):
                    assert parse_tool(tool, tested).within(judge.accepted(tool))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("schema = 1", "schema = 2", "format 1"),
        ('evidence = ["cuda-10-1"]', "", "'evidence' is missing"),
        ('cuda = ">=10.2"', 'cuba = ">=10.2"', "'cuba' is not one of python, cuda"),
        ("{torch_archs}", "{torch_arches}", "not a placeholder"),
        ("BUILD_TEST", '"BUILD; TEST"', "not the name of a variable"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, database, old, new, problem):
    shutil.copytree(database.root / "toolchains", tmp_path / "toolchains")
    file = tmp_path / "toolchains" / "nimble.toml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(DatabaseError, match=f"nimble.toml.*{problem}"):
        Toolchains(Database(tmp_path)).project("nimble")


def test_other_commands_can_ask_about_what_has_no_package(database):
    old = FrameworkSpec("tensorrt", "<8")
    assert "came with 8.2" in install_notes(old, Host("win-64"), database)[0].message
    assert install_notes(old, Host("linux-64"), database) == []


def test_text_stays_text_in_each_shell():
    value = "/o'pt/$(id) 100% `x`;&" + script.reference("KEPT")
    line = script.assignment("HERE", value, "bash")
    shown = subprocess.check_output(["sh", "-c", f'{line}; printf %s "$HERE"'], env={**os.environ, "KEPT": "a b"})
    assert shown == b"/o'pt/$(id) 100% `x`;&a b"
    assert script.assignment("HERE", value, "cmd") == 'set "HERE=/o\'pt/$(id) 100%% `x`;&%KEPT%"'
    assert script.assignment("HERE", value, "powershell") == "$env:HERE = '/o''pt/$(id) 100% `x`;&' + \"$env:KEPT\""
    words = ("./build.bat", "-DCUDA=12.6", "numpy<2", "--parallel")
    assert script.command(words, "cmd") == r'.\build.bat -DCUDA=12.6 "numpy<2" --parallel'
    assert script.command(words, "powershell") == "./build.bat '-DCUDA=12.6' 'numpy<2' --parallel"
