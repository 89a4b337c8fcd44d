"""The variables and commands of a build. Pure."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePath, PurePosixPath, PureWindowsPath

from gpuenv._base.shell_syntax import reference
from gpuenv._catalog.toolchain.judge import Judge
from gpuenv._catalog.toolchain.ranges import newest_major, tool
from gpuenv._catalog.toolchain.rows import Note, Rows, placeholders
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
    finding: Finding
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class BuildRecipe:
    variables: Mapping[str, str]
    commands: tuple[Words, ...]
    wheel: str | None
    cpu: Cpu
    patches: tuple[Patch, ...]
    findings: tuple[Finding, ...]
    evidence: tuple[Evidence, ...]


def toolkit_places(home: PurePath, cudnn: PurePath | None = None) -> dict[str, str]:
    """For a toolkit that is laid out as NVIDIA installs it."""
    windows, cudnn = isinstance(home, PureWindowsPath), cudnn or home
    places = {
        "cuda_home": home,
        "nvcc": home / "bin" / ("nvcc.exe" if windows else "nvcc"),
        "cudnn_home": cudnn,
        "cudnn_include": cudnn / "include",
        "cudnn_lib": cudnn / ("lib/x64" if windows else "lib64" if cudnn == home else "lib"),
    }
    return {name: str(path) for name, path in places.items()}


def c_driver(cxx: str) -> str:
    """gcc-7 for g++-7, and so on."""
    folder, slash, name = cxx.rpartition("/")
    return folder + slash + name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc")


def best_major(judge: Judge, family: str) -> str | None:
    """That of the tested compiler if it is accepted, or else the newest that is."""
    accepted, tested = judge.accepted(family), (judge.rows.tested_with(family) or "").partition(".")[0]
    # Before 5, gcc's second number was the major one, and no system has such a gcc-N.
    usable = tested and int(tested) >= 5 and tool(family, tested).within(accepted)
    return tested if usable else newest_major(accepted)


def usual_places(judge: Judge) -> Places:
    """What was found on this machine, and for the rest where NVIDIA's installer and Debian's packages put it."""
    job, tools, compiler = judge.job, judge.tools, judge.compiler
    windows = job.system == "win"
    path = PureWindowsPath if windows else PurePosixPath
    places = {"cmake_prefix": reference("CONDA_PREFIX") + ("\\Library" if windows else "")}
    usable = (
        compiler
        if compiler and compiler.name == judge.family and compiler.within(judge.accepted(compiler.name))
        else None
    )
    if usable and usable.path:
        places |= {"cc": c_driver(usable.path), "cxx": usable.path}
    elif not windows:
        number = usable.version.partition(".")[0] if usable else best_major(judge, judge.family)
        cxx = f"/usr/bin/{'g++' if judge.family == 'gcc' else 'clang++'}"
        cxx += f"-{number}" if number and job.system == "linux" else ""
        places |= {"cc": c_driver(cxx), "cxx": cxx}
    if job.cuda:
        home = path(
            f"C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v{job.cuda}"
            if windows
            else f"/usr/local/cuda-{job.cuda}"
        )
        if tools.nvcc and tools.nvcc.path and judge.has_nvcc:
            home = path(tools.nvcc.path).parent.parent
        places |= toolkit_places(home, path(tools.cudnn_home) if tools.cudnn_home else None)
    return Places(**places)


def _fill(template: str, values: Mapping[str, str]) -> str | None:
    """None if it needs something that is empty."""
    return template.format_map(values) if all(values[name] for name in placeholders(template)) else None


def _words(command: str, values: Mapping[str, str], lists: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """A word that names a list is repeated for each entry."""
    for word in shlex.split(command):
        name = next((name for name in placeholders(word) if name in lists), None)
        variants = [{**values, name: entry} for entry in lists[name]] if name else [values]
        yield from filter(None, (_fill(word, variant) for variant in variants))


def note_finding(note: Note, values: Mapping[str, str]) -> Finding:
    return Finding(note.code, note.severity, note.message.format_map(values), note.fix and note.fix.format_map(values))


def _last(rows: Iterable[Words]) -> Words:
    return next(filter(None, reversed(list(rows))), ())


def _values(judge: Judge, rows: Rows, places: Places, cpu: Cpu) -> dict[str, str]:
    choice, job = judge.choice, judge.job
    options = sorted(option for option in job.options if any(row.when.option == option for row in rows.setups))
    marks = [f"cuda{job.cuda}" if job.cuda else "cpu", *cpu.features, *options]
    marks = [re.sub(r"[^a-z0-9]", "", mark) for mark in marks]
    absent = {
        *(("cuda_home", "nvcc") if rows.downloads("cuda") else ()),
        *(("cudnn_home", "cudnn_include", "cudnn_lib") if rows.downloads("cudnn") or not choice.cudnn else ()),
        *(("cc", "cxx") if rows.downloads("compiler") else ()),
    }
    values = {
        **{name: "" if name in absent else place for name, place in asdict(places).items()},
        **target_words(choice.targets),
        "version": job.version,
        "minor": ".".join(job.version.split(".")[:2]),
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


def write_recipe(judge: Judge, places: Places) -> BuildRecipe:
    choice, job = judge.choice, judge.job
    rows = choice.rows(judge.data, judge.family)
    tuned = job.mode == "source" and any(row.wheel for row in rows.setups)
    cpu = cpu_targets(choice.host, judge.family, judge.data.tools.cpu) if tuned else Cpu()
    values = _values(judge, rows, places, cpu)
    templates = {name: template for row in rows.setups for name, template in row.variables.items()}
    variables = {name: value for name, template in templates.items() if (value := _fill(template, values))}
    lists = {
        "flags": [flag for template in rows.listed("flags") if (flag := _fill(template, values))],
        "copts": [f"--copt={flag}" for flag in cpu.flags],
    }

    def commands(templates: Iterable[str]) -> list[Words]:
        return [tuple(_words(template, values, lists)) for template in templates]

    pip = ("python", "-m", "pip", "install")
    installs = [((), rows.listed("pypi")), (("--no-deps",), rows.listed("no_deps"))]
    steps = [
        *([("conda", "install", *rows.listed("conda"))] if rows.listed("conda") else []),
        *((*pip, *how, *specs) for how, specs in installs if specs),
        *commands(_last(row.checkout for row in rows.setups)),
        *commands(command for note in rows.notes for command in note.commands),
        *commands(_last(row.commands for row in rows.setups)),
    ]
    findings = [note_finding(note, values) for note in rows.notes]
    for option in sorted(job.options - {row.when.option for row in rows.setups}):
        findings.append(Finding("unused", "warning", f"The build of {job.project} has no option --{option}."))
    return BuildRecipe(
        variables=variables,
        commands=tuple(steps),
        wheel=values["wheel"] or None,
        cpu=cpu,
        patches=tuple(Patch(note_finding(note, values), note.evidence) for note in rows.notes if note.patch),
        findings=(*findings, *cpu.findings),
        evidence=(*(judge.nvcc.evidence if judge.nvcc else ()), *rows.evidence),
    )
