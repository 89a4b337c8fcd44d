"""`gpuenv toolchain`."""

from __future__ import annotations

import fnmatch
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import PureWindowsPath
from typing import Any

from gpuenv._base import shell_syntax as script
from gpuenv._base.errors import InputError
from gpuenv._catalog.toolchain.choose import ToolchainChoice, choose
from gpuenv._catalog.toolchain.judge import Judge, Tools
from gpuenv._catalog.toolchain.load import Toolchains, toolchains_of
from gpuenv._catalog.toolchain.ranges import parse_compiler, parse_tool, title
from gpuenv._catalog.toolchain.recipe import BuildRecipe, usual_places, write_recipe
from gpuenv._catalog.toolchain.source_projects import parse_source_request
from gpuenv._cli.inputs import host_options
from gpuenv._cli.present.builds import build_json
from gpuenv._cli.present.hosts import host_lines
from gpuenv._cli.report import Line, Report
from gpuenv._cli.session import Session
from gpuenv._core.fleet import change_each
from gpuenv._core.model import Finding, Host, parse_version
from gpuenv._core.request import Request, parse_framework_spec
from gpuenv._host import host_to_json
from gpuenv._host.build_tools import active_release, probe_tools
from gpuenv._host.machine import Machine
from gpuenv._operations.hosts import find_target
from gpuenv._operations.options import RequestOptions


def _with_features(host: Host, text: str, data: Toolchains) -> Host:
    """A feature stands for the weaker ones too, as a compiler's flag does."""
    known = [feature.name for feature in data.tools.cpu]
    spellings = {re.sub(r"_|f$", "", name): name for name in known}
    named = [word for word in re.split(r"[,\s]+", text.lower()) if word and word != "none"]
    for word in named:
        if re.sub(r"[._-]|f$", "", word) not in spellings:
            raise InputError(f"Unknown CPU feature {word!r}.", f"Choose from {', '.join(known)}, or give none.")
    features = {spellings[re.sub(r"[._-]|f$", "", word)] for word in named}
    ladder = [feature.name for feature in data.tools.cpu if not feature.apart]
    features.update(*(ladder[: ladder.index(name)] for name in features if name in ladder))
    return change_each(host, lambda kind: replace(kind, cpu_features=("x86-64", *sorted(features))))


def _tools(arguments: Namespace, machine: Machine | None, data: Toolchains) -> Tools:
    named: dict[str, Any] = {
        name: parse_tool(name, text) for name in ("bazel", "cmake") if (text := getattr(arguments, name)) is not None
    }
    if arguments.compiler is not None:
        named["compilers"] = (parse_compiler(arguments.compiler, data.tools.studios),)
    if machine and arguments.system_cuda:
        return replace(probe_tools(machine), nvcc=parse_tool("nvcc", arguments.system_cuda), **named)
    return replace(probe_tools(machine) if machine else Tools(), **named)


def _for_active(request: Request, machine: Machine, tools: Tools, data: Toolchains) -> tuple[Request, list[Finding]]:
    """Extensions are compiled against the framework that is installed, if the request leaves that open."""
    wish, database = request.frameworks[0], data.database
    active = None if wish.specifier else active_release(machine, wish.framework)
    if active is None:
        return request, []
    version, records = active
    try:
        wish = parse_framework_spec(f"{wish.framework}=={version}", database, [wish.framework])
    except InputError:
        return request, []
    sources = ("conda",) if records else ("pytorch",) if wish.variant else ("pypi", "nvidia")
    builds = [b for b in database.framework(wish.framework).builds if wish.accepts(b.version) and b.source in sources]
    # conda has several builds of a release, and only its record tells which this is.
    named = [b for b in builds if fnmatch.filter(records, f"{b.package}-{b.version}-{b.variant or '*'}")]
    if request.cuda and not any(build.cuda and request.accepts_cuda(build.cuda) for build in named or builds):
        return request, []
    if len(cudas := {build.cuda for build in named}) == 1 and not request.cpu:
        request = replace(request, cuda=(cuda := cudas.pop()), cpu=cuda is None)
    python = request.python or (".".join(tools.python.version.split(".")[:2]) if tools.python else None)
    told = Finding("active-environment", "info", f"This is for the {wish} of the active environment.")
    return replace(request, frameworks=(wish, *request.frameworks[1:]), sources=sources, python=python), [told]


def _tool_lines(judge: Judge) -> Iterator[Line]:
    choice, rows = judge.choice, judge.choice.rows(judge.data, judge.family)

    def line(label: str, name: str, text: str, tested: str | None = None) -> Line:
        text += (
            f"; tested upstream with {tested}" if tested and not text.endswith(f" {tested}") and text != tested else ""
        )
        fetched = rows.downloads(name) or (name == judge.family and rows.downloads("compiler"))
        return label, text + ("; the build downloads it" if fetched else "")

    if choice.pythons:
        others = sorted(choice.pythons[1:], key=parse_version)
        yield "Python", choice.pythons[0] + (f" (or {', '.join(others)})" if others else "")
    if judge.job.cuda:
        yield line("CUDA", "cuda", judge.job.cuda, rows.tested_with("cuda"))
    if judge.job.cuda and (choice.cudnn or rows.downloads("cudnn")):
        yield line("cuDNN", "cudnn", choice.cudnn or "the one that its sources name", rows.tested_with("cudnn"))
    for family in judge.families:
        if family == judge.family or judge.job.cuda:
            yield line("Compiler", family, judge.told(family), rows.tested_with(family))
    for name in filter(judge.uses, ("bazel", "cmake")):
        yield line(title(name), name, judge.told(name).partition(" ")[2], rows.tested_with(name))
    tools = judge.tools
    for found in filter(None, [judge.compiler, tools.nvcc if judge.job.cuda else None, tools.bazel, tools.cmake]):
        if found.path and (found.name not in ("bazel", "cmake") or judge.uses(found.name)):
            yield "Found", f"{found} at {found.path}"


def _lines(judge: Judge, recipe: BuildRecipe) -> Iterator[Line]:
    choice, job = judge.choice, judge.job
    yield from host_lines(choice.host)
    if choice.prebuilt:
        builds = " and ".join(f"{build.framework} {build.version}" for build in choice.prebuilt)
        yield "Compile", f"extensions for {builds} from {choice.prebuilt[0].source} (for itself: --from-source)"
    else:
        yield "Compile", f"{job} from source{'' if job.cuda else ', for the CPU'}"
    if base := judge.rows.tested_with("base"):
        yield "Needs", f"the official {judge.data.project(job.project).extends} {base}, and no other"
    yield from _tool_lines(judge)
    if choice.targets:
        yield "GPU code", ", ".join(f"{'PTX ' * target.ptx}{target.capability}" for target in choice.targets)
    if recipe.cpu.flags:
        yield "CPU code", " ".join(recipe.cpu.flags)
    if recipe.wheel:
        yield "Wheel", recipe.wheel


def _variables(recipe: BuildRecipe, system: str, shell: str) -> dict[str, str]:
    variables, home = dict(recipe.variables), recipe.variables.get("CUDA_HOME")
    if home and system != "win":
        variables["PATH"] = f"{home}/bin:{script.reference('PATH')}"
    elif home and shell != "bash":  # Git Bash has a PATH of another form
        variables["PATH"] = f"{PureWindowsPath(home, 'bin')};{script.reference('PATH')}"
    return variables


def _tools_json(judge: Judge) -> dict[str, Any]:
    names = [*judge.families, *filter(judge.uses, ("bazel", "cmake"))]
    found = {tool.name: tool for tool in (judge.compiler, judge.tools.bazel, judge.tools.cmake) if tool}
    return {
        name: {
            "accepts": judge.accepted(name) if judge.is_known(name) else None,
            "text": judge.told(name),
            "tested": judge.rows.tested_with(name),
            "found": found[name].version if name in found else None,
            "path": found[name].path if name in found else None,
        }
        for name in names
    }


def _builds(choice: ToolchainChoice) -> list[dict[str, Any]]:
    job = choice.job
    own = {
        "framework": job.project,
        "version": job.version,
        "source": "source",
        "cuda": job.cuda,
        "cudnn": choice.cudnn,
    }
    return [build_json(build, choice.cudnn) for build in choice.prebuilt] or [own]


def _choice(arguments: Namespace, machine: Machine | None, tools: Tools, data: Toolchains) -> ToolchainChoice:
    words = {key: getattr(arguments, key) for key in ("python", "cuda", "cpu")}
    request = parse_source_request(
        data.database,
        arguments.frameworks,
        **words,
        sources=RequestOptions(sources=arguments.sources).allowed_sources(),
    )
    host = find_target(host_options(arguments), data.database)
    if arguments.cpu_features is not None:
        host = _with_features(host, arguments.cpu_features, data)
    if tools.probed and not arguments.system_cuda:
        # Libraries without a compiler are no toolkit to build with, and an environment's own nvcc is one.
        host = replace(host, system_cuda=".".join(tools.nvcc.version.split(".")[:2]) if tools.nvcc else None)
    project, told = data.project(request.frameworks[0].framework), list[Finding]()
    if machine and (arguments.mode or project.usual) == "extensions":
        request, told = _for_active(request, machine, tools, data)
    options = frozenset(["mkl"] * arguments.mkl + {True: ["xla"], False: ["no-xla"], None: []}[arguments.xla])
    choice = choose(request, host, data, arguments.mode or ("source" if options else None), options)
    return replace(choice, findings=(*told, *choice.findings))


def run(arguments: Namespace, session: Session) -> Report:
    if arguments.only and session.as_json:
        raise InputError("--print and --json contradict each other.")
    data = toolchains_of(session.database)
    machine = None if host_options(arguments).describes_another else Machine.local()
    tools = _tools(arguments, machine, data)
    judge = Judge(_choice(arguments, machine, tools, data), tools, data)
    choice, recipe = judge.choice, write_recipe(judge, usual_places(judge))
    findings = [*choice.findings, *judge.findings(), *recipe.findings]
    if not tools.probed and not tools.compilers:
        message = "The host is described, so no installed compiler was judged, and the paths are the usual ones."
        findings.append(Finding("tools-assumed", "info", message, "Name its compiler with --compiler."))
    shell = arguments.shell or ("cmd" if choice.job.system == "win" else "bash")
    variables = _variables(recipe, choice.job.system, shell)
    setting = [script.assignment(name, value, shell) for name, value in variables.items()]
    running = [script.command(words, shell) for words in recipe.commands]
    cited = recipe.evidence if arguments.evidence else [found for patch in recipe.patches for found in patch.evidence]
    report = Report(
        findings,
        next(iter(choice.pythons), None),
        _builds(choice),
        extra={
            "host": host_to_json(choice.host),
            "mode": choice.job.mode,
            "tools": _tools_json(judge),
            "requires": {name: base}
            if (name := data.project(choice.job.project).extends) and (base := judge.rows.tested_with("base"))
            else {},
            "targets": list(map(str, choice.targets)),
            "cpu_features": recipe.cpu.features,
            "cpu_flags": recipe.cpu.flags,
            "wheel": recipe.wheel,
            "patches": [
                {**asdict(p.finding), "sources": [found.where for found in p.evidence]} for p in recipe.patches
            ],
            "shell": shell,
            "variables": {name: script.plain(value, shell) for name, value in variables.items()},
            "commands": running,
            "script": [*setting, *running],
            "evidence": [asdict(found) for found in dict.fromkeys(recipe.evidence)],
        },
        lines=list(_lines(judge, recipe)),
        closing=[
            *(("Evidence", where) for where in dict.fromkeys(found.where for found in cited)),
            *(("Set", text) for text in [script.comment(f"in {shell}", shell), *setting]),
            *(("Run", text) for text in [script.comment("then", shell), *running] if running),
        ],
    )
    if not arguments.only:
        return report
    with redirect_stdout(sys.stderr):
        session.show(session.finish(report))
    if report.verdict != "fails":
        print(*setting, *(running if arguments.only == "script" else ()), sep="\n")
    return replace(report, closing=(), judged=False)
