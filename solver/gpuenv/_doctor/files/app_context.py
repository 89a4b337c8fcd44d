"""One bundled framework on one host, and the remedies that the checks of a program's folder share."""

from __future__ import annotations

from dataclasses import dataclass

from gpuenv._core.model import Build, Host, parse_version
from gpuenv._doctor.files.app_bundle import AppBundle
from gpuenv._doctor.files.dotnet import find_projects
from gpuenv._doctor.files.fix_commands import Invocation, UserShell
from gpuenv._doctor.files.library_names import cudnn_major_of
from gpuenv._doctor.files.remedies import build_for_cuda
from gpuenv._doctor.model import Remedy


@dataclass(frozen=True)
class AppContext:
    """A framework in a program's folder, and the host that it is judged for."""

    bundle: AppBundle
    host: Host
    invocation: Invocation

    @property
    def shell(self) -> UserShell:
        """Return the shell of the system that the program is for."""
        return UserShell(self.bundle.target.system, self.bundle.variables)

    @property
    def runs_elsewhere(self) -> bool:
        """Tell whether the program runs on a machine whose own folders cannot be seen from here."""
        if self.bundle.target.system == "win":
            return not self.bundle.simulation.process.windows_folders
        return self.invocation.described

    def dotnet(self, action: str, *words: str) -> str:
        """Return a dotnet command, which names the program's project if that can be found."""
        project = find_projects(self.bundle.folder)[:1]
        return self.shell.command("dotnet", action, *project, *words)

    def add_gpu_package(self, version: str) -> str:
        """Return the command that refers the project to a version of the framework's GPU package."""
        return self.dotnet("add", "package", self.bundle.names.nuget_gpu, "--version", version)

    def switch_package(self, cuda: str, cudnn: str | None) -> Remedy | None:
        """Return the remedy that keeps the machine's CUDA, and takes the release of the framework that fits it."""
        bundle = self.bundle
        build = build_for_cuda(bundle.build, cuda, self.host, bundle.facts, cudnn=cudnn)
        if build is None or build.version == bundle.build.version:
            return None
        with_cudnn = f" and cuDNN {cudnn_major_of(build)}" if build.cudnn else ""
        text = f"Use {build.package} {build.version}, which is built for CUDA {build.cuda_major}{with_cudnn}."
        if not bundle.references:
            return Remedy(text)
        dependents = [name for name in bundle.references[0].through if not name.startswith(bundle.names.nuget_gpu)]
        if dependents:
            text += f" A reference of your own overrides the one in {dependents[-1]}."
        return Remedy(text, (self.add_gpu_package(build.version),))

    def create_environment(self) -> Remedy:
        """Return the remedy that keeps the framework's release, and makes an environment with the CUDA that fits it."""
        wheel = self._closest_wheel()
        if wheel is None:
            build = self.bundle.build
            text = f"Install CUDA {build.cuda} and cuDNN {build.cudnn}, and put them on {self.shell.library_path}."
            return Remedy(text)
        flags = (
            "-n",
            f"cuda{wheel.cuda_major}",
            "--framework",
            f"{wheel.framework}=={wheel.version}",
            "--source",
            "pypi",
        )
        text = f"Make an environment with CUDA {wheel.cuda_major}, activate it, and start the program from there."
        return Remedy(text, (self.shell.command(*self.invocation.program.split(), "create", *flags),))

    def _closest_wheel(self) -> Build | None:
        """Return a wheel that needs the same CUDA and cuDNN as the bundled build: of its version, or the newest."""
        bundled = self.bundle.build
        wheels = []
        for build in self.bundle.facts.framework(bundled.framework).builds:
            if build.source != "pypi" or build.platform != bundled.platform or build.yanked or build.is_cpu:
                continue
            has_same_cudnn = not bundled.cudnn or cudnn_major_of(build) == cudnn_major_of(bundled)
            if build.cuda_major == bundled.cuda_major and has_same_cudnn:
                wheels.append(build)
        return max(
            wheels, key=lambda wheel: (wheel.version == bundled.version, parse_version(wheel.version)), default=None
        )
