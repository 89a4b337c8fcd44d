import os
import subprocess
import sys

import pytest
from doctor_rig import write
from elftools.elf.elffile import ELFFile

from gpuenv._catalog.binaries.dynamic_loader import Disk, Process
from gpuenv._catalog.binaries.linkage import read_linkage, read_symbols
from rig.gpu_binaries import elf, pe


def linux(root, **variables):
    return Process("linux", "x86-64", {name: str(value) for name, value in variables.items()}, Disk(root))


def windows(root, **variables):
    return Process("win", "x86-64", {name: str(value) for name, value in variables.items()}, Disk(root))


@pytest.mark.skipif(sys.platform != "linux", reason="needs ld.so")
@pytest.mark.parametrize("tags", ["--disable-new-dtags", "--enable-new-dtags"])
def test_the_walk_agrees_with_the_real_loader(tmp_path, tags):
    """RPATH beats LD_LIBRARY_PATH and is inherited. RUNPATH does neither."""

    def link(name, *options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        command = ["cc", "-shared", "-nostdlib", "-xc", os.devnull, "-xnone", "-o", name, "-Wl,--no-as-needed"]
        subprocess.run([*command, *options], cwd=tmp_path, check=True)

    link("own/libleaf.so")
    link("own/libmid.so", "-Lown", "-lleaf")
    link("libtop.so", "-Lown", "-lmid", f"-Wl,{tags},-rpath,$ORIGIN/own")
    write(tmp_path, {"other/libmid.so": (tmp_path / "own/libmid.so").read_bytes()})
    variables = {"LD_LIBRARY_PATH": str(tmp_path / "other")}
    told = subprocess.run(
        ["ldd", tmp_path / "libtop.so"], env={**os.environ, **variables}, capture_output=True, text=True
    )
    real = {words[0]: words[2] for words in map(str.split, told.stdout.splitlines()) if "=>" in words}
    process = linux(tmp_path, **variables)
    ours = {problem.name: "not" for problem in process.load(tmp_path / "libtop.so")}
    ours |= {library.name: str(library.path) for library in process.libraries[1:]}
    assert ours == real
    assert (real["libleaf.so"] == "not") == (tags == "--enable-new-dtags")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a compiler that writes ELF")
def test_versions_and_symbols_as_a_real_linker_writes_them(tmp_path):
    write(tmp_path, {"new.map": "V_1 { global: old; }; V_2 { global: new; } V_1;", "old.map": "V_1 { global: old; };"})
    for name, source, options in (
        ("libv.so", "int old(){return 1;} int new(){return 2;}", ["-Wl,--version-script=new.map,-soname,libv.so"]),
        ("libuser.so", "int new(); int use(){return new();}", ["-L.", "-lv", "-Wl,-rpath,$ORIGIN"]),
        ("libv.so", "int old(){return 1;}", ["-Wl,--version-script=old.map,-soname,libv.so"]),
    ):
        command = ["cc", "-shared", "-fPIC", "-nostdlib", "-xc", "-", "-o", name, *options]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    [problem] = linux(tmp_path).load(tmp_path / "libuser.so")
    assert (problem.kind, problem.name, problem.detail) == ("version", "libv.so", "V_2")
    assert read_linkage(tmp_path / "libv.so").soname == "libv.so"
    with (tmp_path / "libuser.so").open("rb") as file:
        table = [s for s in ELFFile(file).get_section_by_name(".dynsym").iter_symbols() if s.name]
    for defined in (True, False):
        theirs = {s.name.encode() for s in table if (s["st_shndx"] != "SHN_UNDEF") == defined}
        assert read_symbols(tmp_path / "libuser.so", defined=defined) == theirs != set()


def test_the_cache_comes_before_the_systems_folders_and_other_processors_are_passed_over(tmp_path):
    cache = b"glibc-ld.so.cache1.1\0/opt/arm/liba.so.1\0/opt/cuda/liba.so.1\0"
    files = {"opt/arm/liba.so.1": elf(machine=183), "opt/cuda/liba.so.1": elf(), "usr/lib/liba.so.1": elf()}
    write(tmp_path, {"etc/ld.so.cache": cache, **files, "usr/lib/libb.so.1": elf(machine=183)})
    process = linux(tmp_path)
    assert process.open("liba.so.1", None) == []
    assert process.get("liba.so.1").path == tmp_path / "opt/cuda/liba.so.1"
    assert [(p.kind, p.detail) for p in process.open("libb.so.1", None)] == [("architecture", "arm64")]


def test_a_loaded_soname_serves_later_requests_and_cycles_end(tmp_path):
    first = elf(needed=["libb.so"], soname="liba.so.1", rpath="$ORIGIN")
    write(tmp_path, {"x/liba-1.2.so": first, "x/libb.so": elf(needed=["liba.so.1"])})
    assert linux(tmp_path).load(tmp_path / "x/liba-1.2.so") == []


def test_windows_searches_the_dlls_folder_then_system32_then_path_in_any_case(tmp_path):
    top = pe(imports=["A.dll", "b.dll", "c.dll", "api-ms-win-crt-heap-l1-1-0.dll"], delayed=["late.dll"])
    places = ["app/a.DLL", "win/System32/a.dll", "win/System32/b.dll", "path/b.dll", "path/c.dll"]
    write(tmp_path, {"app/top.dll": top, **dict.fromkeys(places, pe())})
    process = windows(tmp_path, SYSTEMROOT=tmp_path / "win", PATH=tmp_path / "path")
    assert process.load(tmp_path / "app/top.dll") == []
    assert [process.get(f"{name}.dll").path.parent.name for name in "abc"] == ["app", "System32", "path"]
    assert [(problem.name, problem.late) for problem in process.delayed()] == [("late.dll", True)]


def test_pythons_own_loads_leave_path_out_on_windows(tmp_path):
    write(tmp_path, {"site/module.pyd": pe(imports=["c.dll"]), "path/c.dll": pe()})
    process = windows(tmp_path, PATH=tmp_path / "path")
    process.use_path = False
    assert [problem.name for problem in process.load(tmp_path / "site/module.pyd")] == ["c.dll"]
