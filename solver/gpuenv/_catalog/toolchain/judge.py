"""Judging the compiler, Bazel, CMake and CUDA that are installed or named. Pure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gpuenv._catalog.toolchain.choose import ToolchainChoice
from gpuenv._catalog.toolchain.load import Toolchains
from gpuenv._catalog.toolchain.ranges import Tool, describe, tightest, title, tool
from gpuenv._catalog.toolchain.rows import COMPILERS
from gpuenv._core.model import UNKNOWN, Finding, major, matches, parse_version

UNSUPPORTED = "compiler-unsupported"  # for every build tool
MISSING = "tool-missing"
# The families that nvcc can drive on each system, the usual one first.
_HOST_COMPILERS = {"linux": ("gcc", "clang"), "win": ("msvc",), "osx": ("clang", "gcc")}


@dataclass(frozen=True)
class Tools:
    """What was named, or found on this machine."""

    compilers: tuple[Tool, ...] = ()  # the one that a build would take comes first
    bazel: Tool | None = None
    cmake: Tool | None = None
    nvcc: Tool | None = None
    python: Tool | None = None
    bazelisk: bool = False  # which fetches the Bazel that the sources name
    cudnn_home: str | None = None
    probed: bool = False  # so what is not here is not installed


@dataclass(frozen=True)
class _Bound:
    owner: str
    specifier: str
    why: str | None = None


class Judge:
    def __init__(self, choice: ToolchainChoice, tools: Tools, data: Toolchains) -> None:
        self.choice, self.tools, self.data, self.job = choice, tools, data, choice.job
        self.rows = choice.rows(data)
        exact = tools.nvcc.version if tools.nvcc and self.has_nvcc else None
        self.nvcc = data.tools.nvcc(exact or self.job.cuda) if self.job.cuda else None
        flag = "--from-source" if self.job.mode == "source" else "--build-tools"
        if self.job.mode == "source":
            flag += f" --cuda {self.job.cuda}" if self.job.cuda else " --cpu"
        self.create = f"gpuenv create --framework {self.job.project}=={self.job.version} {flag}"

    @property
    def has_nvcc(self) -> bool:
        """Whether the installed one is the one to use."""
        installed = self.tools.nvcc.version if self.tools.nvcc else ""
        return ".".join(installed.split(".")[:2]) == self.job.cuda

    @property
    def families(self) -> list[str]:
        """Those that can build it, the one that its authors test first."""
        usable = _HOST_COMPILERS[self.job.system]
        usable += (
            ("clang",) if self.job.system == "win" and self.rows.tested_with("clang") and not self.job.cuda else ()
        )
        return sorted(usable, key=lambda family: self.rows.tested_with(family) is None)

    def _checked_by_nvcc(self, name: str) -> bool:
        unchecked = any(row.unchecked for row in self.choice.rows(self.data, name).setups)
        return name in COMPILERS and self.job.cuda is not None and not unchecked

    def _bounds(self, name: str) -> list[_Bound]:
        bounds = []
        owners = [(str(job), self.data.project(job.project).rows.about(job)) for job in self.choice.jobs]
        if self.nvcc and self._checked_by_nvcc(name):
            nvcc = f"nvcc {'.'.join(self.nvcc.version.split('.')[:2])}"
            bounds += [_Bound(nvcc, self.nvcc.accepts[name])] if name in self.nvcc.accepts else []
            owners.insert(0, (nvcc, self.data.tools.rows.about(self.job)))
        for owner, rows in owners:
            bounds += [_Bound(owner, row.accepts[name], row.why) for row in rows.limits if name in row.accepts]
        return bounds

    def accepted(self, name: str) -> str:
        return tightest(",".join(bound.specifier for bound in self._bounds(name)))

    def is_known(self, family: str) -> bool:
        return not self._checked_by_nvcc(family) or (self.nvcc is not None and family in self.nvcc.accepts)

    def told(self, name: str) -> str:
        """The versions to use, in words."""
        accepted, tested = self.accepted(name), self.rows.tested_with(name)
        if not self.is_known(name):
            return f"{title(name)} {tested}" if tested else f"{title(name)} of a version that is not known"
        if not accepted:
            return f"{title(name)} {tested}" if tested else title(name)
        return describe(name, accepted, self.data.tools.studios)

    def uses(self, name: str) -> bool:
        return bool(self.accepted(name) or self.rows.tested_with(name))

    @property
    def compiler(self) -> Tool | None:
        """Of several that are installed, the first that is accepted."""
        usable = (found for found in self.tools.compilers if found.name in self.families)
        accepted = [found for found in usable if found.within(self.accepted(found.name))]
        accepted.sort(key=lambda found: self.families.index(found.name))
        return next(iter(accepted or self.tools.compilers), None)

    @property
    def family(self) -> str:
        return self.compiler.name if self.compiler and self.compiler.name in self.families else self.families[0]

    def _fix(self, name: str) -> str:
        wanted = f"Use {self.told(name)}."
        return wanted if self.job.system != "linux" else f"{wanted} Or let gpuenv supply the tools: {self.create}"

    def _has_floor(self, found: Tool) -> bool:
        """Whether the project itself vouches for a compiler this old. That nvcc takes it says little."""
        tested = self.rows.tested_with(found.name)
        own = self.data.project(self.job.project).rows.about(self.job).accepted(found.name)
        if tested is None or ">=" in own:
            return ">=" in own
        # A tested MSVC stands for its Visual Studio.
        studios = self.data.tools.studios.values() if found.name == "msvc" else ()
        floor = next((span.partition(",")[0] for span in studios if matches(tested, span)), f">={major(tested)}")
        return bool(found.within(floor))

    def _judge(self, found: Tool) -> Iterator[Finding]:
        named = f"{found}{f' at {found.path}' if found.path else ''}"
        studios, bounds = self.data.tools.studios, self._bounds(found.name)
        if refusing := next((bound for bound in bounds if not found.within(bound.specifier)), None):
            wants = f"{refusing.owner} takes {describe(found.name, refusing.specifier, studios)}, and refuses {named}."
            yield Finding(UNSUPPORTED, "error", f"{wants} {refusing.why or ''}".strip(), self._fix(found.name))
            return
        if len(found.within(self.accepted(found.name))) < len(found.releases):
            message = f"Only some releases of {found} will do: it takes {self.told(found.name)}."
            yield Finding(UNSUPPORTED, "warning", message, "Name the exact version to be sure.")
        if not self.is_known(found.name):
            yield Finding(UNKNOWN, "warning", f"It is not known whether nvcc {self.job.cuda} takes {found}.")
        tested = self.rows.tested_with(found.name)
        if found.name in COMPILERS and self.job.mode == "source" and not self._has_floor(found):
            message = f"The oldest {title(found.name)} that builds {self.job} is not known."
            more = f" It is tested upstream with {tested}." if tested else ""
            yield Finding("untested", "warning", message + more)
        if tested is None or tested in found.releases or found.within(f"=={tested}.*"):
            return
        told = f"{self.job} is tested upstream with {title(found.name)} {tested}, not {found.version}."
        if found.name not in COMPILERS and not bounds:
            yield Finding(UNKNOWN, "warning", f"{told} No range is known.")
        elif found.name in COMPILERS and not found.within(
            f"<{major(tested) + 1}" if found.name != "msvc" else f"<={tested}.99"
        ):
            yield Finding("untested", "warning", told)

    def _missing(self, name: str) -> Finding:
        fix = self._fix(name) if name != "msvc" else "Start Visual Studio's x64 Native Tools prompt, which has it."
        return Finding(MISSING, "warning", f"{title(name)} is not on PATH.", fix)

    def _judge_compiler(self) -> Iterator[Finding]:
        if (compiler := self.compiler) and compiler.name not in self.families:
            who = "nvcc" if self.job.cuda else str(self.job)
            message = f"On {self.choice.host.platform}, {who} does not work with {title(compiler.name)}."
            yield Finding(UNSUPPORTED, "error", message, f"Use {self.told(self.family)}.")
        elif compiler:
            yield from self._judge(compiler)
            if compiler != (usual := self.tools.compilers[0]) and not usual.within(self.accepted(usual.name)):
                message = f"The default compiler, {usual}, is refused. The variables select {compiler}."
                yield Finding(UNSUPPORTED, "warning", message)
        elif self.tools.probed and not self.choice.rows(self.data, self.family).downloads("compiler"):
            yield self._missing(self.family)

    def _judge_toolkit(self, cuda: str) -> Iterator[Finding]:
        installed = self.choice.host.system_cuda
        how = f"Install CUDA {cuda} beside it and set CUDA_HOME"
        how += f", or run {self.create}." if any(tool("cuda", cuda).within(p.cuda) for p in self.data.packages) else "."
        if self.tools.probed and self.tools.nvcc is None:
            yield Finding(MISSING, "warning", "nvcc is not installed.", how.replace(" beside it", ""))
        elif installed not in (None, cuda, str(major(cuda))):
            message = f"This needs the nvcc of CUDA {cuda}, and the installed CUDA is {installed}."
            yield Finding("cuda-mismatch", "error", message, how)

    def _judge_age(self) -> Iterator[Finding]:
        last = self.data.project(self.job.project).read_up_to
        if (
            last
            and self.job.mode == "source"
            and parse_version(self.job.version).release[:2] > parse_version(last).release
        ):
            # The limits may have moved, so a tool that is within the old ones is not known to work.
            code = UNKNOWN if self.tools.bazel or self.tools.cmake else "untested"
            yield Finding(code, "warning", f"The sources of {self.job} were not read: this is the recipe for {last}.")

    def findings(self) -> Iterator[Finding]:
        yield from self._judge_compiler()
        if self.job.cuda and not self.rows.downloads("cuda"):
            yield from self._judge_toolkit(self.job.cuda)
        for name, found in (("bazel", self.tools.bazel), ("cmake", self.tools.cmake)):
            fetched = name == "bazel" and (self.rows.downloads(name) or self.tools.bazelisk)
            if not self.uses(name):
                if found and not found.path:
                    yield Finding("unused", "info", f"This build does not use {title(name)}.")
            elif found and not (found.path and fetched):
                yield from self._judge(found)
            elif self.tools.probed and not fetched:
                yield self._missing(name)
        python, wanted = self.tools.python, self.choice.pythons
        fits = python and any(python.within(f"=={minor}.*") for minor in wanted)
        if self.tools.probed and self.job.mode == "source" and wanted and not fits:
            message = f"The python on PATH is {python.version}" if python else "There is no python on PATH"
            fix = f"{self.create} makes an environment with it."
            yield Finding("python-unsupported", "warning", f"{message}, and the build needs {wanted[0]}.", fix)
        yield from self._judge_age()
