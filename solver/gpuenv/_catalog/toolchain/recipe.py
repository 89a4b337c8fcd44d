"""Writing the variables and commands of a build, by filling in the templates in the toolchain files."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import PurePath, PurePosixPath, PureWindowsPath

from gpuenv._base.shell_syntax import reference
from gpuenv._catalog.toolchain.judge import Judge
from gpuenv._catalog.toolchain.ranges import newest_major, tool
from gpuenv._catalog.toolchain.rows import Job, Note, Rows, minor_of, placeholders
from gpuenv._catalog.toolchain.targets import Cpu, cpu_targets, target_words
from gpuenv._core.model import Evidence, Finding

Words = tuple[str, ...]


@dataclass(frozen=True)
class Places:
    """Where the tools are. What is empty is left out of the recipe."""

    cmake_prefix: str = ""
    cc: str = ""
    cxx: str = ""
    cuda_home: str = ""
    nvcc: str = ""
    cudnn_home: str = ""
    cudnn_include: str = ""
    cudnn_lib: str = ""


@dataclass(frozen=True)
class Patch:
    """A change that the sources or the headers need, with the evidence for it."""

    finding: Finding
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class BuildRecipe:
    """What to set and run in order to compile, and the wheel that comes of it."""

    variables: Mapping[str, str]
    commands: tuple[Words, ...]
    wheel: str | None
    cpu: Cpu
    patches: tuple[Patch, ...]
    findings: tuple[Finding, ...]
    evidence: tuple[Evidence, ...]


def toolkit_places(home: PurePath, cudnn: PurePath | None = None) -> dict[str, str]:
    """Return the fields of `Places` for a toolkit that is laid out as NVIDIA installs it."""
    cudnn = cudnn or home
    if isinstance(home, PureWindowsPath):
        nvcc, libraries = "nvcc.exe", "lib/x64"
    elif cudnn == home:
        nvcc, libraries = "nvcc", "lib64"
    else:
        nvcc, libraries = "nvcc", "lib"
    return {
        "cuda_home": str(home),
        "nvcc": str(home / "bin" / nvcc),
        "cudnn_home": str(cudnn),
        "cudnn_include": str(cudnn / "include"),
        "cudnn_lib": str(cudnn / libraries),
    }


def c_driver(cxx: str) -> str:
    """Return the C compiler that belongs to a C++ compiler, such as gcc-7 for g++-7."""
    folder, slash, name = cxx.rpartition("/")
    return folder + slash + name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc")


def best_major(judge: Judge, family: str) -> str | None:
    """Return the major of the tested compiler if that is accepted, or else the newest that is."""
    accepted = judge.accepted(family)
    tested = (judge.rows.tested_with(family) or "").partition(".")[0]
    # Before 5, gcc's second number was the major one, and no system has such a gcc-N.
    usable = tested and int(tested) >= 5 and tool(family, tested).within(accepted)
    return tested if usable else newest_major(accepted)


def usual_places(judge: Judge) -> Places:
    """Return where the tools were found, and for the rest where NVIDIA's installer and Debian's packages put them."""
    places = {"cmake_prefix": reference("CONDA_PREFIX")}
    if judge.job.system == "win":
        places["cmake_prefix"] += "\\Library"
    if cxx := _usual_compiler(judge):
        places |= {"cc": c_driver(cxx), "cxx": cxx}
    if judge.job.cuda:
        places |= _usual_toolkit(judge)
    return Places(**places)


def _usual_compiler(judge: Judge) -> str | None:
    """Return the path of the C++ compiler to use. On Windows there is none, unless one was found."""
    compiler = judge.compiler
    if compiler and not (compiler.name == judge.family and compiler.within(judge.accepted(compiler.name))):
        compiler = None
    if compiler and compiler.path:
        return compiler.path
    if judge.job.system == "win":
        return None
    path = "/usr/bin/g++" if judge.family == "gcc" else "/usr/bin/clang++"
    number = compiler.version.partition(".")[0] if compiler else best_major(judge, judge.family)
    return f"{path}-{number}" if number and judge.job.system == "linux" else path


def _usual_toolkit(judge: Judge) -> dict[str, str]:
    """Return the places of the installed toolkit if it is the right one, or else those where it would be installed."""
    tools = judge.tools
    is_windows = judge.job.system == "win"
    path = PureWindowsPath if is_windows else PurePosixPath
    if tools.nvcc and tools.nvcc.path and judge.has_nvcc:
        home = path(tools.nvcc.path).parent.parent
    elif is_windows:
        home = path(f"C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v{judge.job.cuda}")
    else:
        home = path(f"/usr/local/cuda-{judge.job.cuda}")
    return toolkit_places(home, path(tools.cudnn_home) if tools.cudnn_home else None)


def _fill(template: str, values: Mapping[str, str]) -> str | None:
    """Fill in a template, or return None if it needs a value that is empty."""
    return template.format_map(values) if all(values[name] for name in placeholders(template)) else None


def _words(command: str, values: Mapping[str, str], lists: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield the words of a command, filled in. A word that names a list is repeated for each entry."""
    for word in shlex.split(command):
        name = next((name for name in placeholders(word) if name in lists), None)
        variants = [{**values, name: entry} for entry in lists[name]] if name else [values]
        for variant in variants:
            if filled := _fill(word, variant):
                yield filled


def note_finding(note: Note, values: Mapping[str, str]) -> Finding:
    """Return a note as a finding, with its placeholders filled in."""
    fix = note.fix.format_map(values) if note.fix else None
    return Finding(note.code, note.severity, note.message.format_map(values), fix)


def _last_given(values: Sequence[Words]) -> Words:
    """Return the last of some rows' values that is not empty."""
    return next((value for value in reversed(values) if value), ())


def _variant_marks(job: Job, rows: Rows, cpu: Cpu) -> list[str]:
    """Return the words that tell this build's wheel from the same release's others, such as cuda126 and avx2."""
    options = sorted(job.options & {row.when.option for row in rows.setups})
    marks = [f"cuda{job.cuda}" if job.cuda else "cpu", *cpu.features, *options]
    return [re.sub(r"[^a-z0-9]", "", mark) for mark in marks]


def _places_in_use(places: Places, rows: Rows, *, has_cudnn: bool) -> Places:
    """Blank the places of the tools that the build fetches for itself or does not use."""
    if rows.downloads("cuda"):
        places = replace(places, cuda_home="", nvcc="")
    if rows.downloads("cudnn") or not has_cudnn:
        places = replace(places, cudnn_home="", cudnn_include="", cudnn_lib="")
    if rows.downloads("compiler"):
        places = replace(places, cc="", cxx="")
    return places


def _placeholder_values(judge: Judge, rows: Rows, places: Places, cpu: Cpu) -> dict[str, str]:
    """Return the value of each placeholder. One that does not apply is empty."""
    choice, job = judge.choice, judge.job
    marks = _variant_marks(job, rows, cpu)
    values = {
        **asdict(_places_in_use(places, rows, has_cudnn=bool(choice.cudnn))),
        **target_words(choice.targets),
        "version": job.version,
        "minor": minor_of(job.version),
        "tag": re.sub(r"\.post\d+", "", job.version).replace("rc", "-rc"),
        "base": rows.tested_with("base") or "",
        "python": next(iter(choice.pythons), ""),
        "cuda": job.cuda or "",
        "cuda_major": (job.cuda or "").partition(".")[0],
        "other_cuda": "" if choice.is_proven else f"{job.cuda}.0",
        "cudnn_major": (choice.cudnn or "").partition(".")[0],
        "cpu_flags": " ".join(cpu.flags),
        "label": "_".join(marks),
        "local": ".".join(marks),
    }
    wheel = next((row.wheel for row in reversed(rows.setups) if row.wheel), "")
    return {**values, "wheel": wheel.format_map(values)}


def _variables(rows: Rows, values: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to set. The last row to name one counts, and one with an empty value is left out."""
    templates: dict[str, str] = {}
    for row in rows.setups:
        templates.update(row.variables)
    return {name: value for name, template in templates.items() if (value := _fill(template, values))}


def _install_commands(rows: Rows) -> Iterator[Words]:
    """Yield the commands that install what the build needs."""
    if specs := rows.listed("conda"):
        yield ("conda", "install", *specs)
    if specs := rows.listed("pypi"):
        yield ("python", "-m", "pip", "install", *specs)
    if specs := rows.listed("no_deps"):
        yield ("python", "-m", "pip", "install", "--no-deps", *specs)


def _build_commands(rows: Rows, values: Mapping[str, str], cpu: Cpu) -> Iterator[Words]:
    """Yield the commands that fetch the sources, patch them and compile them."""
    lists = {
        "flags": [flag for template in rows.listed("flags") if (flag := _fill(template, values))],
        "copts": [f"--copt={flag}" for flag in cpu.flags],
    }
    templates = list(_last_given([row.checkout for row in rows.setups]))
    for note in rows.notes:
        templates += note.commands
    templates += _last_given([row.commands for row in rows.setups])
    for template in templates:
        yield tuple(_words(template, values, lists))


def write_recipe(judge: Judge, places: Places) -> BuildRecipe:
    """Fill in the rows that apply to a job, for tools in the given places."""
    choice, job = judge.choice, judge.job
    rows = choice.rows(judge.data, judge.family)
    builds_a_wheel = job.mode == "source" and any(row.wheel for row in rows.setups)
    cpu = cpu_targets(choice.host, judge.family, judge.data.tools.cpu) if builds_a_wheel else Cpu()
    values = _placeholder_values(judge, rows, places, cpu)
    findings = [note_finding(note, values) for note in rows.notes]
    for option in sorted(job.options - {row.when.option for row in rows.setups}):
        findings.append(Finding("unused", "warning", f"The build of {job.project} has no option --{option}."))
    nvcc_evidence = judge.nvcc.evidence if judge.nvcc else ()
    return BuildRecipe(
        variables=_variables(rows, values),
        commands=(*_install_commands(rows), *_build_commands(rows, values, cpu)),
        wheel=values["wheel"] or None,
        cpu=cpu,
        patches=tuple(Patch(note_finding(note, values), note.evidence) for note in rows.notes if note.patch),
        findings=(*findings, *cpu.findings),
        evidence=nvcc_evidence + rows.evidence,
    )
