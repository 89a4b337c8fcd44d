"""The only module that imports conda. It answers JSON questions from standard input, one on each line.

It runs as a child process, because conda keeps its platform and virtual packages in process-wide state
and its solver prints to standard output.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from importlib import import_module
from typing import Any

_FIELDS = ("name", "version", "build", "depends", "url", "md5", "sha256", "size")


def _records(records: Any) -> list[dict[str, Any]]:
    return [{field: getattr(record, field, None) for field in _FIELDS} for record in records]


def _answer(question: dict[str, Any]) -> dict[str, Any]:
    from conda.base.context import context, reset_context
    from conda.models.channel import Channel

    os.environ.update(question["env"])
    reset_context()
    if question["ask"] == "channels":
        return {"channels": list(context.channels)}
    if question["ask"] == "settings":
        # context.channels and Channel(name) load every plugin, which takes three times as long as all the rest.
        groups = (context.custom_channels.values(), *context.custom_multichannels.values())
        mirrors = [channel.urls(with_credentials=True)[0] for group in groups for channel in group]
        written = context._channels if hasattr(context, "_channels") else context.channels
        return {
            "addresses": [*written, *mirrors, *Channel.from_channel_name("conda-forge").urls(with_credentials=True)],
            "envs": list(context.envs_dirs),
            "caches": list(context.pkgs_dirs),
            "base": context.root_prefix,
            "ssl_verify": context.ssl_verify,
            "client_ssl_cert": None if context.client_ssl_cert_key else context.client_ssl_cert,
            "proxy_servers": dict(context.proxy_servers),
            "pinned_packages": list(context.pinned_packages),
            "channel_priority": str(context.channel_priority),
        }
    if question["ask"] == "addresses":
        urls = (Channel(channel).urls(with_credentials=True, subdirs=("noarch",)) for channel in question["channels"])
        return {"urls": [url for found in urls for url in found]}
    from conda.api import Solver, SubdirData

    channels, subdirs = question["channels"], (question["platform"], "noarch")
    if question["ask"] == "search":
        return {"records": _records(SubdirData.query_all(question["name"], channels, subdirs))}
    with tempfile.TemporaryDirectory() as folder:
        solver = Solver(os.path.join(folder, "new"), channels, subdirs, specs_to_add=question["specs"])
        return {"records": _records(solver.solve_final_state(ignore_pinned=True))}


def _reply(question: dict[str, Any]) -> dict[str, Any]:
    from conda import CondaError
    from conda.exceptions import PackagesNotFoundError, ResolvePackageNotFound, UnsatisfiableError
    from conda.models.match_spec import MatchSpec

    try:
        return _answer(question)
    except (PackagesNotFoundError, ResolvePackageNotFound) as error:
        # In conda 25.11 the packages are in the map alone.
        missing = error.dump_map().get("packages") or getattr(error, "bad_deps", ())
        return {
            "refused": f"The channels have no {', '.join(map(str, missing))}.",
            "missing": [MatchSpec(spec).name for spec in missing],
        }
    except UnsatisfiableError as error:
        return {"refused": str(error)}
    except ValueError as error:  # conda's invalid specs and versions are ValueErrors
        return {"invalid": str(error)}
    except (CondaError, OSError) as error:
        return {"failed": str(error)}
    except Exception as error:  # such as a decompressor's, for an index that is a web page
        return {"failed": f"{type(error).__name__}: {error}", "unexpected": True}


def main() -> None:
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as replies:
        os.dup2(2, 1)
        for module in ("conda.base.context", "conda.exceptions", *sys.argv[1:]):
            import_module(module)  # while gpuenv is still busy with other things
        for line in sys.stdin:
            print(json.dumps(_reply(json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main()
