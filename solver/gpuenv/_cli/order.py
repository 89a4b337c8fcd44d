"""What `lock` and `create` are to lock: the flags' request, or that of a loose file."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv._base.errors import Absent, InputError, Refused
from gpuenv._base.index_config import redact
from gpuenv._base.limits import check_spec
from gpuenv._base.text import real_path, user_path
from gpuenv._catalog.database import Database
from gpuenv._catalog.toolchain.source_projects import WithProjects, project_first
from gpuenv._cli.inputs import request_options
from gpuenv._cli.locking import pythons_at_hand
from gpuenv._core.model import Host
from gpuenv._core.nvidia.package_names import is_chosen_by_gpuenv
from gpuenv._core.origins import Binding, Index, Origins
from gpuenv._core.request import Request, conda_name
from gpuenv._environment.install import jupyter as kernel
from gpuenv._environment.verify.available import verifiable_frameworks
from gpuenv._formats.lock.files import LockFiles
from gpuenv._formats.readers.specs import index_address
from gpuenv._operations.import_file import Adoption, Change, adopt, flags_only, loosen
from gpuenv._operations.source_hints import with_source_hint
from gpuenv._resolve.conda import Conda

# Where the files go by default when the input is an environment.yml in the current folder.
_ASIDE = "gpuenv-lock"


@dataclass(frozen=True)
class LockInput:
    adoption: Adoption  # has no changes when the request came from flags alone
    files: LockFiles
    from_wheels: Callable[[], Adoption] | None = None  # the file adopted anew, without conda's builds of frameworks

    def after(self, refusal: Refused) -> LockInput | None:
        """A file's order, changed to get past a refusal. None if it came from flags, or nothing is left to change."""
        if isinstance(refusal, Absent):
            return LockInput(self.from_wheels(), self.files) if self.from_wheels else None
        looser = loosen(self.adoption, refusal.causes) if self.adoption.given else None
        return replace(self, adoption=looser) if looser else None

    @property
    def request(self) -> Request:
        """As the lock stores it."""
        return self.adoption.request.rebased(Path(), self.files.folder)

    @property
    def name(self) -> str:
        return self.adoption.name or self.request.default_name

    @property
    def needs_consent(self) -> bool:
        return any(change.needs_consent for change in self.adoption.changes)

    def check_files(self, hosts: Sequence[Host], *, force: bool) -> None:
        """Before the work. A file's request may still be loosened, so it is compared with an old lock afterwards."""
        self.files.check(self.request, hosts, force=force or self.adoption.given is not None)


def _files(arguments: Namespace) -> LockFiles:
    def is_input(files: LockFiles) -> bool:
        return bool(arguments.file) and real_path(arguments.file) in map(real_path, files.paths)

    files = LockFiles(user_path(arguments.output_dir or "."))
    if is_input(files) and not arguments.output_dir:
        files = LockFiles(Path(_ASIDE))
    if is_input(files):
        raise InputError(f"The lock would overwrite its input, {arguments.file}.", "Choose another --output-dir.")
    return files


def _binding(text: str, *, is_flat: bool) -> Binding:
    """Read the PACKAGE=ADDRESS of --index or --find-links."""
    check_spec(text, "The request")
    found = re.fullmatch(r"([A-Za-z0-9][\w.-]*)=(\S.*)", text.strip())
    if not found:
        flag = "--find-links" if is_flat else "--index"
        raise InputError(f"{flag} {redact(text)!r} does not name a package.", f"Write {flag} PACKAGE=ADDRESS.")
    return Binding(canonicalize_name(found[1]), Index(index_address(found[2], "The request"), is_flat))


def origins_from(arguments: Namespace, database: Database) -> Origins:
    """Return the places that --index and --find-links bind packages to."""
    bindings = [_binding(text, is_flat=False) for text in arguments.indexes]
    bindings += [_binding(text, is_flat=True) for text in arguments.links]
    for binding in bindings:
        if is_chosen_by_gpuenv(binding.name, database):
            raise InputError(f"gpuenv chooses the build of {binding.name} itself.", "Limit its sources with --source.")
    return Origins().bound(bindings)


def flags_from(arguments: Namespace, database: Database) -> Request:
    """The request that the flags make by themselves. It may name no framework."""
    options = request_options(arguments)
    options["pip"] = [*options["pip"], *(f"-e {folder}" for folder in arguments.editable)]
    options |= {"as_of": arguments.as_of, "build_tools": arguments.build_tools}
    options |= {"from_source": getattr(arguments, "from_source", False)}
    if options["from_source"]:
        projects = WithProjects(database)
        flags = project_first(flags_only(projects, projects.buildable, arguments.frameworks, **options), database)
    else:
        try:
            flags = flags_only(database, verifiable_frameworks(database), arguments.frameworks, **options)
        except InputError as error:
            raise with_source_hint(error, arguments.frameworks, database) from None
    flags = replace(flags, origins=origins_from(arguments, database))
    if not arguments.kernel or kernel.PACKAGE in map(conda_name, (*flags.conda, *flags.pip)):
        return flags
    if flags.sources == ("conda",):
        return replace(flags, conda=tuple(sorted((*flags.conda, kernel.PACKAGE))))
    return replace(flags, pip=tuple(sorted((*flags.pip, kernel.PACKAGE))))


def _packages(request: Request) -> object:
    """Return what a request says about its packages, for comparing the readings of a file on several platforms."""
    return request.pip, request.conda, request.code


def order_from(arguments: Namespace, hosts: Sequence[Host], conda: Conda | None, database: Database) -> LockInput:
    flags, among = flags_from(arguments, database), verifiable_frameworks(database)
    if arguments.file is None:
        if not flags.frameworks:
            raise InputError("Name a framework.", "For example: --framework torch")
        return LockInput(Adoption(flags, None, ()), _files(arguments))

    def adopted(sources: tuple[str, ...]) -> Adoption:
        given = replace(flags, sources=sources)
        first, *others = (
            adopt(arguments.file, given, host, database, among, pythons_at_hand(conda, host)) for host in hosts
        )
        for other in others:  # a package that only another platform needs keeps its origin too
            origins = first.request.origins
            origins = origins.bound([*other.request.origins.bindings, *origins.bindings])
            first = replace(first, request=replace(first.request, origins=origins))
        if all(_packages(other.request) == _packages(first.request) for other in others):
            return first
        change = Change(f"The file asks for other packages on each platform: all get {hosts[0].platform}'s.", True)
        return replace(first, changes=(*first.changes, change))

    wheels = tuple(source for source in flags.sources if source != "conda")
    first = adopted(flags.sources if conda or not wheels else wheels)
    return LockInput(first, _files(arguments), partial(adopted, wheels) if wheels else None)
