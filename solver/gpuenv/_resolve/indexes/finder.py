"""Deciding which of the user's indexes each PyPI package comes from, and telling uv."""

from __future__ import annotations

import html
import shlex
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gpuenv._base.credentials import QUERY_VARIABLE, MissingSecret, anonymous, authenticated, file_name
from gpuenv._base.errors import InputError
from gpuenv._base.http import HttpClient
from gpuenv._base.index_config import (
    default_index,
    is_public,
    redact,
    uv_has_index,
)
from gpuenv._base.simple_index import Link
from gpuenv._base.threads import map_in_threads
from gpuenv._base.uv import index_variables
from gpuenv._core.facts import Facts
from gpuenv._core.nvidia.package_names import is_chosen_by_gpuenv
from gpuenv._core.origins import Binding, Index, Origins
from gpuenv._formats.readers.origins import is_variant_index
from gpuenv._resolve.indexes.listings import Indexes
from gpuenv._resolve.indexes.namesakes import is_same_project, release_of, share_a_file

_SEARCHED_AT_ONCE = 8


class Namesakes(InputError):
    """It is not clear which project a name stands for."""

    code = "namesakes"


def _write_page(path: Path, links: Iterable[Link]) -> None:
    """Write a page of the Simple API."""
    lines = ["<!DOCTYPE html>"]
    for link in links:
        attributes = {
            "href": f"{link.url}#sha256={link.sha256}" if link.sha256 else link.url,
            "data-requires-python": link.requires_python,
            "data-upload-time": link.uploaded,
            "data-core-metadata": "true" if link.has_metadata else None,
            "data-yanked": "yanked" if link.yanked else None,
        }
        written = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items() if value)
        lines.append(f"<a {written}>{html.escape(link.filename)}</a>")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines), encoding="utf-8")


def _shown(index: Index) -> str:
    return redact(anonymous(index.address))


class Finder:
    """Finds each package's files on the one index that it may come from."""

    def __init__(
        self,
        origins: Origins | None = None,
        root: Path = Path(),
        publishers: Collection[str] = (),
        facts: Facts | None = None,
    ) -> None:
        """`root` is the lock's folder. Packages of the GPU stack, which `facts` knows, are gpuenv's to choose."""
        self._origins, self.publishers, self._facts = origins or Origins(), publishers, facts
        self._indexes = Indexes(self._origins, root, publishers)
        self._bindings = {binding.name: binding for binding in self._origins.bindings}
        self._bound_files: dict[Binding, list[Link]] = {}
        self._checked: set[str] = set()
        self._only_in_links: dict[str, list[Link]] = {}

    def _client(self) -> closing[HttpClient]:
        return closing(HttpClient(self._indexes.settings))

    @property
    def addresses(self) -> list[str]:
        """The addresses whose logins a download may need."""
        return self._indexes.addresses(binding.index for binding in self._bindings.values() if binding.index)

    @property
    def has_choices(self) -> bool:
        """Whether any package could come from more than one place."""
        return len(self._indexes.sources) > 1 or bool(self._bindings)

    def _files_of_bound(self, binding: Binding) -> list[Link]:
        """List a bound package on a configured mirror, or else on its own index."""
        if binding.index is None:
            return []
        if binding not in self._bound_files:
            with self._client() as client:
                links = self._on_mirror(client, binding)
                if not links:
                    links = self._indexes.files(client, self._indexes.in_place_of(binding.index), binding.name)
                if not links and not binding.index.is_flat and (binding.known_file or binding.index.is_path):
                    # uv.lock does not tell a folder or page of files from an index.
                    links = self._indexes.files(
                        client, self._indexes.usable(replace(binding.index, is_flat=True)), binding.name
                    )
            self._bound_files[binding] = links
        return self._bound_files[binding]

    def _on_mirror(self, client: HttpClient, binding: Binding) -> list[Link]:
        if binding.known_file is None:
            return []
        filename, _, sha256 = binding.known_file.partition("#sha256=")
        for index in self._indexes.configured or self._indexes.configured_links:
            links = self._indexes.files(client, index, binding.name)
            if share_a_file(client, links, [Link(filename, "", sha256)]):
                return links
        return []

    def files_of(self, name: str) -> list[Link]:
        """List a project's files as the resolver sees them: on the first index that has it, and in flat ones."""
        if name in self._bindings:
            return self._files_of_bound(self._bindings[name])
        links = list(self._only_in_links.get(name, []))
        with self._client() as client:
            listings = (
                self._indexes.files(client, index, name) for index in self._indexes.searched if not index.is_flat
            )
            links += next(filter(None, listings), [])
            for index in self._indexes.searched:
                if index.is_flat:
                    links += self._indexes.files(client, index, name)
        return links

    def _link_to(self, name: str, filename: str, sha256: str) -> str | None:
        """Find a locked file again, on any index that has it. Its address may carry a fresh signature."""
        with self._client() as client:
            bound = self._files_of_bound(self._bindings[name]) if name in self._bindings else []
            for links in chain([bound], (self._indexes.files(client, index, name) for index in self._indexes.sources)):
                for link in links:
                    # Where the index states no hash, whoever downloads the file checks it.
                    if link.filename == filename and link.sha256 in (None, sha256):
                        return link.url
        return None

    def is_bound(self, name: str) -> bool:
        return name in self._bindings

    def is_bound_elsewhere(self, name: str) -> bool:
        """Tell whether a package is bound to a place that is neither the public index nor a mirror's copy."""
        binding = self._bindings.get(name)
        if binding is None or (binding.index and is_public(binding.index.address)):
            return False
        with self._client() as client:
            return not self._on_mirror(client, binding)

    def may_be_private(self, name: str) -> bool:
        """Tell whether a package is bound, or is on a further index without being the main one's project."""
        if self.is_bound(name):
            return True
        sources = self._indexes.sources
        if len(sources) < 2:
            return False
        with self._client() as client:
            listings = [self._indexes.files(client, index, name) for index in sources]
            main = self._indexes.in_place_of(Index(default_index()))
            public = self._indexes.files(client, main, name)
            return any(links and links != public and not is_same_project(client, public, links) for links in listings)

    def bind(self, bindings: Iterable[Binding]) -> None:
        """Add bindings that a project's own tables make. The request's outrank them."""
        for binding in bindings:
            if binding.name not in self._bindings and not self.is_of_stack(binding.name):
                self._bindings[binding.name] = binding
                self._checked.discard(binding.name)

    def is_of_stack(self, name: str) -> bool:
        """Tell whether a package is one whose source gpuenv chooses."""
        return self._facts is not None and is_chosen_by_gpuenv(name, self._facts)

    def _check_bound(self, binding: Binding) -> None:
        if binding.index is None:
            message = f"{binding.name} is needed. It comes from {binding.code}, which is not among the packages."
            raise Namesakes(message, f"Ask for it there, with --pip '{binding.name} @ PLACE' or -e FOLDER.")
        if not self._files_of_bound(binding):
            message = f"{binding.name} comes from {_shown(binding.index)} alone, which does not have it."
            raise Namesakes(message, f"Check that address, or choose another with --index {binding.name}=URL.")

    def check_taken(self, name: str, filenames: Collection[str]) -> None:
        """Stop if uv has taken a bound package from the find-links in its own settings, which it adds to any index."""
        binding = self._bindings.get(name)
        if binding is None or binding.index is None or not filenames:
            return
        if not any(link.filename in filenames for link in self._files_of_bound(binding)):
            message = f"{name} comes from {_shown(binding.index)} alone, and uv's find-links has {min(filenames)}."
            raise Namesakes(message, "Take that file out of uv's find-links, or ask for a version that it lacks.")

    def _is_copy_of_pytorchs(self, client: HttpClient, index: Index) -> bool:
        """Tell whether an index mirrors PyTorch's, which rebuilds some of torch's dependencies."""
        return is_variant_index(index.address) and bool(self._indexes.files(client, index, "torch"))

    def _check(self, name: str) -> None:
        if name in self._bindings:
            self._check_bound(self._bindings[name])
            return
        with self._client() as client:
            # The first index is read only if another has the name, so most packages cost it no request.
            holders = [index for index in self._indexes.sources[1:] if self._indexes.files(client, index, name)]
            if not holders:
                return
            if self._indexes.files(client, self._indexes.sources[0], name):
                holders.insert(0, self._indexes.sources[0])
            taken = self._indexes.files(client, holders[0], name)
            for other in holders[1:]:
                # Whoever puts an index before the public one has chosen.
                if is_public(other.address) and holders[0] in self._indexes.searched:
                    continue
                if is_same_project(client, taken, self._indexes.files(client, other, name)):
                    continue
                if not any(self._is_copy_of_pytorchs(client, index) for index in (other, holders[0])):
                    raise self._namesakes(client, name, [holders[0], other])
        if holders[0] in self._indexes.configured_links and holders[0] not in self._indexes.searched:
            self._only_in_links[name] = taken

    def _namesakes(self, client: HttpClient, name: str, indexes: Sequence[Index]) -> Namesakes:
        places, flags = [], []
        for index in indexes:
            places.append(f"{_shown(index)} has {self._indexes.files(client, index, name)[-1].filename}")
            flag = "--find-links" if index.is_flat else "--index"
            flags.append(shlex.join([flag, f"{name}={anonymous(index.address)}"]))
        message = f"Two different projects are called {name}: {', and '.join(places)}. They share no file."
        return Namesakes(message, f"Choose one with {' or '.join(flags)}. lock, create and add take that option.")

    def check(self, names: Iterable[str]) -> bool:
        """Stop if a package could be a stranger's. Return whether the resolver now has more files to choose from."""
        new = sorted(name for name in set(names) - self._checked if not self.is_of_stack(name))
        if not new or not self.has_choices:
            return False
        before = len(self._only_in_links)
        with self._client() as client:
            for index in self._indexes.sources:
                if index.is_flat:  # read once, and not by each thread
                    self._indexes.page(client, index, "")
        map_in_threads(self._check, new, _SEARCHED_AT_ONCE)
        self._checked.update(new)
        return len(self._only_in_links) > before

    def _with_logins(self, links: Iterable[Link], addresses: Sequence[str]) -> list[Link]:
        return [replace(link, url=authenticated(link.url, addresses)) for link in links]

    def uv_settings(self, folder: Path) -> tuple[list[str], dict[str, str | None]]:
        """Return the options and the variables that make uv search as this does. They refer to files in `folder`.

        uv binds only a project's direct requirements to an index. So the bound packages get an index of their own,
        which is searched first and lists their files wherever those are.
        """
        addresses, bindings = self.addresses, list(self._bindings.values())
        for binding, links in zip(
            bindings, map_in_threads(self._files_of_bound, bindings, _SEARCHED_AT_ONCE), strict=True
        ):
            if links:
                _write_page(folder / "bound" / binding.name / "index.html", self._with_logins(links, addresses))
        loose = [link for links in self._only_in_links.values() for link in links]
        with self._client() as client:
            for index in self._indexes.searched:
                if index.is_flat:
                    loose += self._indexes.page(client, index, "")
        loose = [link for link in loose if (release := release_of(link)) and release[0] not in self._bindings]
        options: list[str] = []
        if loose:
            _write_page(folder / "links.html", self._with_logins(loose, addresses))
            options.append(f"--find-links={(folder / 'links.html').as_uri()}")
        indexes = [index.address for index in self._indexes.searched if not index.is_flat]
        if (folder / "bound").is_dir():
            indexes.insert(0, (folder / "bound").as_uri())
        if not indexes:
            return [*options, "--no-index"], {}
        if indexes == [index.address for index in self._indexes.configured]:
            return options, dict(index_variables())
        if self._origins.ignores_configured and uv_has_index():
            options.append("--no-config")
        # As variables, the addresses keep their logins off the command line.
        variables: dict[str, str | None] = {"UV_INDEX_URL": None, "UV_EXTRA_INDEX_URL": None}
        return options, variables | {"UV_INDEX": " ".join(indexes[:-1]) or None, "UV_DEFAULT_INDEX": indexes[-1]}

    def download_address(self, name: str, url: str, sha256: str | None) -> str:
        """Make a locked address ready for a download. One whose secret is not at hand is looked up again."""
        try:
            return authenticated(url, self.addresses)
        except MissingSecret:
            if sha256 and (link := self._link_to(name, file_name(url), sha256)):
                return authenticated(link, self.addresses)
            if bare := self._without_query(url):
                return bare
            raise

    def _without_query(self, url: str) -> str | None:
        """Return a locked address without the query that was left out of it, if the server gives the file so."""
        address, _, query = url.partition("?")
        if not query.startswith(f"${{{QUERY_VARIABLE}"):
            return None
        bare = authenticated(address, self.addresses)
        with self._client() as client, client.get(bare, {}, method="HEAD") as response:
            is_file = response.ok and "html" not in response.headers.get("Content-Type", "")
        return bare if is_file else None
