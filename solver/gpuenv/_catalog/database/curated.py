"""Loading `frameworks/NAME.toml`: what a framework is called, and what cannot be measured about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.resources.abc import Traversable

from packaging.requirements import Requirement

from gpuenv._catalog.database.schema import Row, minor_version, one_of, open_matrix, requirement, specifier, version
from gpuenv._core.facts import Constraint, Framework, Install, KnownIssue, Scope
from gpuenv._core.model import PLATFORMS, SOURCES, Build, matches, parse_targets


def load_framework(
    file: Traversable, lookup: Callable[[str], Framework], extending: Framework | None = None
) -> Framework:
    """Read one framework, or more rows for one. `lookup` supplies the base framework, which `paired` rows follow."""
    with open_matrix(file) as root:
        name = root.one("name", one_of([file.name.removesuffix(".toml")]))
        framework = extending or _header(root, name)
        issues, constraints = map(_issue, root.rows("issue")), map(_constraint, root.rows("constraint"))
        builds = [build for row in root.rows("build") for build in _builds(row, framework)]
        builds += [build for row in root.rows("paired") for build in _paired(row, framework, lookup)]
        restated = {_identity(build) for build in builds}
        return replace(
            framework,
            builds=(*(build for build in framework.builds if _identity(build) not in restated), *builds),
            issues=(*framework.issues, *issues),
            constraints=(*framework.constraints, *constraints),
            installs=(*framework.installs, *map(_install, root.rows("install"))),
        )


def _identity(build: Build) -> tuple[str | None, ...]:
    return build.version, build.source, build.platform, build.variant, build.cuda


def _header(root: Row, name: str) -> Framework:
    with root.table("packages") as table:
        packages = {kind: table.many(kind, str) for kind in ("conda", "pypi")}
    return Framework(
        name=name,
        aliases=root.many("aliases", str),
        library=root.flag("library"),
        gpu_only=root.flag("gpu_only"),
        multi_gpu=root.flag("multi_gpu"),
        base=root.maybe("base", str),
        packages=packages,
        recommends=root.many("recommends", str),
    )


def _package(row: Row, framework: Framework, source: str) -> str:
    names = framework.names("conda" if source == "conda" else "pypi")
    name = row.maybe("package", str) or next(iter(names), None)
    if name is None:
        raise row.error("package", f"is missing, and [packages] has no name for {source}")
    return name


def _builds(row: Row, framework: Framework) -> Iterator[Build]:
    """One row stands for every combination of its versions and platforms."""
    source = row.one("source", one_of(SOURCES))
    targets = row.maybe("targets", parse_targets)
    template = Build(
        framework=framework.name,
        version="",
        source=source,
        platform="",
        package=_package(row, framework, source),
        variant=row.maybe("variant", str),
        cuda=row.maybe("cuda", minor_version),
        cudnn=row.maybe("cudnn", specifier),
        code=(targets,) if targets else (),
        pythons=row.many("python", minor_version),
        glibc=row.maybe("glibc", minor_version),
        macos=row.maybe("macos", minor_version),
        requires=row.many("requires", requirement),
        evidence=row.evidence(),
    )
    if targets and not template.cuda:
        raise row.error("cuda", "is missing from a build that has GPU targets")
    if source == "pytorch" and not template.variant:
        raise row.error("variant", "is missing: it names the folder of the index")
    platforms = row.many("platforms", one_of(PLATFORMS), required=True)
    for release in row.many("versions", version, required=True):
        for platform in platforms:
            yield replace(template, version=release, platform=platform)


def _paired(row: Row, framework: Framework, lookup: Callable[[str], Framework]) -> Iterator[Build]:
    """A release that its publisher builds beside every build of one release of the base framework."""
    if framework.base is None:
        raise row.error("built_with", "needs the file to name a `base` framework")
    release, built_with = row.one("version", version), row.one("built_with", specifier)
    requires = row.maybe("requires", requirement) or f"{framework.base}{built_with}"
    if Requirement(requires).name != framework.base:
        raise row.error("requires", f"must name {framework.base}")
    sources = row.many("sources", one_of(SOURCES), required=True)
    platforms, variants = row.many("platforms", one_of(PLATFORMS)), row.many("variants", str)
    targets, pythons, evidence = row.maybe("targets", parse_targets), row.many("python", minor_version), row.evidence()
    packages = {source: _package(row, framework, source) for source in sources}
    builds = {}
    for base in lookup(framework.base).builds:
        if (
            base.source in sources
            and matches(base.version, built_with)
            and (not platforms or base.platform in platforms)
            and (not variants or base.variant in variants)
        ):
            builds[base.source, base.platform, base.variant] = replace(
                base,
                framework=framework.name,
                version=release,
                package=packages[base.source],
                cudnn=None,
                code=(targets,) if targets and base.cuda else base.code,
                pythons=pythons or base.pythons,
                requires=(requires,),
                size=None,
                evidence=evidence,
            )
    yield from builds.values()


def _scope(row: Row) -> Scope:
    return Scope(
        versions=row.maybe("versions", specifier) or "",
        sources=row.many("sources", one_of(SOURCES)),
        platforms=row.many("platforms", one_of(PLATFORMS)),
        cuda=row.maybe("cuda", specifier) or "",
    )


def _issue(row: Row) -> KnownIssue:
    return KnownIssue(
        scope=_scope(row),
        capabilities=row.maybe("capabilities", specifier) or "",
        drivers=row.maybe("drivers", specifier) or "",
        glibc=row.maybe("glibc", specifier) or "",
        python=row.maybe("python", specifier) or "",
        runtime=row.maybe("runtime", specifier) or "",
        beside=row.maybe("beside", requirement),
        plain_install=row.flag("plain_install"),
        severity=row.one("severity", one_of(("error", "warning", "info"))),
        message=row.one("message", str),
        fix=row.maybe("fix", str),
        evidence=row.evidence(),
    )


def _constraint(row: Row) -> Constraint:
    return Constraint(_scope(row), row.many("pypi", requirement), row.many("conda", str), row.evidence())


def _template(check: Callable[[str], object]) -> Callable[[str], str]:
    def convert(text: str) -> str:
        try:
            check(text.format(version="1.0", cuda="12.0", cuda_major="12", toolkit="/"))
        except (AttributeError, LookupError, TypeError):
            raise ValueError(f"{text!r} has an unknown {{placeholder}}") from None
        return text

    return convert


def _install(row: Row) -> Install:
    variables, modules, unused = row.table("variables"), row.table("modules"), row.table("unused")
    for name in (*variables, *modules):
        if not name.isidentifier():
            raise row.error(name, "is not a plain name")
    return Install(
        scope=_scope(row),
        pypi=row.many("pypi", _template(requirement)),
        conda=row.many("conda", _template(str)),
        from_conda=row.many("from_conda", str),
        unused={name: unused.one(name, version) for name in unused},
        toolkit=row.maybe("toolkit", _template(specifier)),
        older_untested=row.flag("older_untested"),
        components=row.many("components", str),
        extra=row.maybe("extra", str),
        extra_is_rare=row.flag("extra_is_rare"),
        omit=row.many("omit", str),
        variables={name: variables.one(name, _template(str)) for name in variables},
        modules={name: modules.one(name, str) for name in modules},
        evidence=row.evidence(),
    )
