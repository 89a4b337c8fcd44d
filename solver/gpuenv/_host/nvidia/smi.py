"""Reading the layouts of nvidia-smi: its table, -L, -q, XML and CSV. No I/O.

Each reader takes text whose runs of spaces are collapsed, so none depends on columns.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpuenv._catalog.database import Database
from gpuenv._core.model import Capability, Gpu
from gpuenv._host.nvidia.gpu_names import find

DRIVER = r"[1-9]\d\d\.\d{1,3}(?:\.\d{1,3})?(?![\d.]*\d)"
_MOST_GPUS = 256
_LONGEST_ROW = 30_000  # a query for every field has a header of some 6,000 characters

# A row has an index, a name, the persistence mode or the driver model, and the bus address, which a Jetson lacks
# and some people blank out.
_ROW = re.compile(
    r"(?<![^|\s])(\d{1,2})\.? (?!N/A)([A-Za-z][^|\n]{0,60}?) ?(?:(?<![A-Za-z])(?:On|Off|WDDM|TCC|MCDM|N/A|ERR!)\*? ?)?"
    r"(?:(?:(?<= On)|(?<= Off)|(?<=WDDM)|(?<= TCC)) ?\||\| ?N/A N/A ?\|"
    r"|(?:\| ?|(?<= ))[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d)"
)
_USAGE = re.compile(r"Mi?B ?/ ?(\d{1,7}) ?Mi?B")
_LISTED = re.compile(r"\bGPU \d{1,3} ?: ?([A-Za-z][^\n]{0,80}?) ?(?=\(UUID|\bGPU \d{1,3}:|Nvidia driver|$)", re.M)
_PRODUCT = re.compile(r"(?:\bProduct Name ?: ?|<product_name>)([^\n<]{1,80}?) ?(?=<|Product Brand|$)", re.MULTILINE)
_TOTAL = re.compile(r"(?:FB Memory Usage\s{1,3}Total ?: ?|<fb_memory_usage>\s{0,3}<total>)(\d{1,7}) ?Mi?B")
_FIELDS = {
    "name": "name",
    "gpu_name": "name",
    "driver_version": "driver",
    "kmd_version": "driver",
    "compute_cap": "capability",
    "memory.total": "memory",
}
_BRANDED = re.compile(r"(?:NVIDIA|GeForce|Tesla|Quadro|GRID) [\w .()-]{2,60}")
_CAPABILITY = re.compile(r"[1-9]\d?\.\d")


def _name(text: str) -> str | None:
    """Without the driver's words for not knowing."""
    return None if re.fullmatch(r"\[.*\]|ERR!|N/A|Unknown Error|", text.strip()) else text.strip()


def _spans(found: Sequence[re.Match[str]], end: int) -> Iterator[tuple[re.Match[str], int]]:
    """Each match, and where the next one starts."""
    return zip(found, [*(after.start() for _, after in pairwise(found)), end], strict=False)


def table_gpus(text: str) -> list[Gpu]:
    gpus: dict[str, Gpu] = {}  # by index: a table may be cut and pasted twice
    for row, end in _spans(list(_ROW.finditer(text)), len(text)):
        usage = _USAGE.search(text, row.end(), min(end, row.end() + 200))
        gpus.setdefault(row[1], Gpu(_name(row[2]), None, int(usage[1]) or None if usage else None))
    return list(gpus.values())


def listed_gpus(text: str) -> list[Gpu]:
    """From -L, and from PyTorch's collect_env, which repeats it."""
    return list({found[0].partition(":")[0]: Gpu(_name(found[1]), None) for found in _LISTED.finditer(text)}.values())


def queried_gpus(text: str) -> list[Gpu]:
    """From -q, with or without -x. A GPU's own memory is more than that of any MIG device listed under it."""
    return [
        Gpu(_name(product[1]), None, max(map(int, _TOTAL.findall(text, product.end(), end)), default=None))
        for product, end in _spans(list(_PRODUCT.finditer(text))[:_MOST_GPUS], len(text))
    ]


def _cells(line: str) -> list[str]:
    return [cell.strip(" \"'") for cell in re.split(r"[,;]", line)]


def _header(line: str) -> list[str] | None:
    """The meaning of each column, from the header or from the command that was pasted along with the rows."""
    command = re.search(r"--query-gpu[= ][\"']?([\w.,]+)", line)
    columns = [re.sub(r" ?\[[^]]{0,9}\]$", "", cell).lower() for cell in _cells(command[1] if command else line)]
    is_header = any(column in _FIELDS for column in columns) and all(re.fullmatch(r"[\w.-]*", c) for c in columns)
    # A list of processes names the GPU of each, which is no list of GPUs.
    fields = {} if "pid" in columns else _FIELDS
    return [fields.get(column, "") for column in columns] if is_header else None


def _guess(cells: Sequence[str], database: Database) -> dict[str, str]:
    """What a row without a header holds. A doubt is left out: without units, 250.00 may be watts."""
    if any(re.search(r"[a-z]{3,} [a-z]{2,}", cell) for cell in cells):  # prose
        return {}
    words = (cell for cell in cells if re.search(r"[A-Za-z]", cell) and len(cell) < 80)
    # "P0" and the like are power states, which the lookup would take for Tesla cards.
    name = next((c for c in words if _BRANDED.fullmatch(c) or (len(c) > 2 and find(database, c))), None)
    drivers = [cell for cell in cells if re.fullmatch(DRIVER, cell) and not re.fullmatch(r"\d+\.00", cell)]
    sized = [cell for cell in cells if re.fullmatch(r"\d{4,7} ?MiB", cell)]
    candidates = {
        "driver": [driver for driver in drivers if driver.count(".") == 2] or drivers,
        "capability": [cell for cell in cells if _CAPABILITY.fullmatch(cell)],
        "memory": [max(sized, key=_number)] if sized else [cell for cell in cells if re.fullmatch(r"\d{4,6}", cell)],
    }
    row = {key: found[0] for key, found in candidates.items() if len(found) == 1}
    if name and find(database, name):
        row.pop("capability", None)  # the name is surer than a number that may be anything
    if name:
        return {**row, "name": name}
    return row if "driver" in row and len(row) == len(cells) else {}


def _number(cell: str) -> int:
    found = re.match(r"\d{1,7}", cell)
    return int(found[0]) if found else 0


def _rows(text: str, database: Database, *, guess: bool) -> Iterator[dict[str, str]]:
    header: list[str] = []
    for line in (line for line in text.split("\n") if len(line) < _LONGEST_ROW and line.strip(" ,;")):
        cells = _cells(line)
        if columns := _header(line):
            header = columns
        elif len(cells) == len(header):
            if _is_value(row := dict(zip(header, cells, strict=True)), database):
                yield row
        elif guess and "|" not in line and (row := _guess(cells, database)):
            yield row
        elif "name" in header and len(cells) > len(header) and any(re.fullmatch(DRIVER, cell) for cell in cells):
            yield {"name": ""}  # a damaged row is still a card


def _is_value(row: dict[str, str], database: Database) -> bool:
    """A row under a header, and not the prompt or remark that follows the last one."""
    name = row.get("name", "")
    return bool(
        re.fullmatch(DRIVER, row.get("driver", ""))
        or _CAPABILITY.fullmatch(row.get("capability", ""))
        or (len(row) > 1 and re.fullmatch(r"\d{1,7}(?: ?MiB)?", row.get("memory", "")))
        or _BRANDED.fullmatch(name)
        or (name and find(database, name))
    )


def csv_gpus(text: str, database: Database, *, guess: bool) -> tuple[list[Gpu], str | None]:
    """From --query-gpu: the GPUs and the driver. With `guess`, also from rows that have no header."""
    rows = list(_rows(text, database, guess=guess))
    drivers = [row["driver"] for row in rows if re.fullmatch(DRIVER, row.get("driver", ""))]
    gpus = [
        Gpu(
            _name(row.get("name", "")),
            Capability.parse(row["capability"]) if _CAPABILITY.fullmatch(row.get("capability", "")) else None,
            _number(row.get("memory", "")) or None,
        )
        for row in rows
        if "name" in row or "capability" in row
    ]
    # Rows of several machines may have been joined, and the oldest driver is the one to go by.
    return gpus, min(drivers, key=lambda driver: tuple(map(int, driver.split("."))), default=None)
