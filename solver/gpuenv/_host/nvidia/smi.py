"""Reading the layouts of nvidia-smi: its table, -L, -q, XML and CSV.

Each reader takes text whose runs of spaces are collapsed, so none depends on columns.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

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
    """Return a GPU's name, or None for the driver's words for not knowing it."""
    return None if re.fullmatch(r"\[.*\]|ERR!|N/A|Unknown Error|", text.strip()) else text.strip()


def _spans(found: Sequence[re.Match[str]], end: int) -> Iterator[tuple[re.Match[str], int]]:
    """Yield each match, and where the next one starts."""
    ends = [match.start() for match in found[1:]] + [end]
    return zip(found, ends, strict=False)


def table_gpus(text: str) -> list[Gpu]:
    """Return the GPUs in the table that plain nvidia-smi prints."""
    gpus: dict[str, Gpu] = {}  # by index: a table may be cut and pasted twice
    for row, end in _spans(list(_ROW.finditer(text)), len(text)):
        usage = _USAGE.search(text, row.end(), min(end, row.end() + 200))
        memory = int(usage[1]) if usage else 0
        gpus.setdefault(row[1], Gpu(_name(row[2]), None, memory or None))
    return list(gpus.values())


def listed_gpus(text: str) -> list[Gpu]:
    """Return the GPUs in the output of -L, or in PyTorch's collect_env, which repeats it."""
    gpus = {}  # by index: the list may be there twice
    for found in _LISTED.finditer(text):
        index = found[0].partition(":")[0]
        gpus[index] = Gpu(_name(found[1]), None)
    return list(gpus.values())


def queried_gpus(text: str) -> list[Gpu]:
    """Return the GPUs in the output of -q, with or without -x."""
    gpus = []
    for product, end in _spans(list(_PRODUCT.finditer(text))[:_MOST_GPUS], len(text)):
        # A GPU's own memory is more than that of any MIG device listed under it.
        memory = max(map(int, _TOTAL.findall(text, product.end(), end)), default=None)
        gpus.append(Gpu(_name(product[1]), None, memory))
    return gpus


def _cells(line: str) -> list[str]:
    return [cell.strip(" \"'") for cell in re.split(r"[,;]", line)]


def _header(line: str) -> list[str] | None:
    """Return the meaning of each column, if the line is a CSV header or the command that printed the rows."""
    command = re.search(r"--query-gpu[= ][\"']?([\w.,]+)", line)
    columns = [re.sub(r" ?\[[^]]{0,9}\]$", "", cell).lower() for cell in _cells(command[1] if command else line)]
    if not any(column in _FIELDS for column in columns):
        return None
    if not all(re.fullmatch(r"[\w.-]*", column) for column in columns):
        return None
    if "pid" in columns:  # a list of processes names the GPU of each, which is no list of GPUs
        return [""] * len(columns)
    return [_FIELDS.get(column, "") for column in columns]


def _guess_row(cells: Sequence[str], database: Database) -> dict[str, str]:
    """Return the fields of a row that has no header. A field that several cells could be is left out."""
    if any(re.search(r"[a-z]{3,} [a-z]{2,}", cell) for cell in cells):  # prose
        return {}
    candidates = {
        "driver": _driver_cells(cells),
        "capability": [cell for cell in cells if _CAPABILITY.fullmatch(cell)],
        "memory": _memory_cells(cells),
    }
    row = {key: found[0] for key, found in candidates.items() if len(found) == 1}
    name = next((cell for cell in cells if _is_gpu_name(cell, database)), None)
    if name is None:
        return row if "driver" in row and len(row) == len(cells) else {}
    if find(database, name):
        row.pop("capability", None)  # the name is surer than a number that may be anything
    return {**row, "name": name}


def _is_gpu_name(cell: str, database: Database) -> bool:
    """Tell whether a cell without a header names a GPU."""
    if len(cell) >= 80 or not re.search(r"[A-Za-z]", cell):
        return False
    # "P0" and the like are power states, which the lookup would take for Tesla cards.
    return bool(_BRANDED.fullmatch(cell) or (len(cell) > 2 and find(database, cell)))


def _driver_cells(cells: Sequence[str]) -> list[str]:
    """Return the cells that may be the driver's version. Without units, 250.00 is more likely watts."""
    versions = [cell for cell in cells if re.fullmatch(DRIVER, cell) and not re.fullmatch(r"\d+\.00", cell)]
    in_three_parts = [version for version in versions if version.count(".") == 2]
    return in_three_parts or versions


def _memory_cells(cells: Sequence[str]) -> list[str]:
    """Return the cells that may be the total memory: the largest in MiB, or else every number of that size."""
    with_unit = [cell for cell in cells if re.fullmatch(r"\d{4,7} ?MiB", cell)]
    if with_unit:
        return [max(with_unit, key=_number)]
    return [cell for cell in cells if re.fullmatch(r"\d{4,6}", cell)]


def _number(cell: str) -> int:
    """Return the number that a cell starts with, or 0."""
    found = re.match(r"\d{1,7}", cell)
    return int(found[0]) if found else 0


def _rows(text: str, database: Database, *, guess: bool) -> Iterator[dict[str, str]]:
    """Yield the fields of each CSV row in the text."""
    header: list[str] = []
    for line in text.split("\n"):
        if len(line) >= _LONGEST_ROW or not line.strip(" ,;"):
            continue
        cells = _cells(line)
        if columns := _header(line):
            header = columns
        elif len(cells) == len(header):
            row = dict(zip(header, cells, strict=True))
            if _is_data_row(row, database):
                yield row
        elif guess and "|" not in line and (row := _guess_row(cells, database)):
            yield row
        elif "name" in header and len(cells) > len(header) and any(re.fullmatch(DRIVER, cell) for cell in cells):
            yield {"name": ""}  # a damaged row is still a card


def _is_data_row(row: dict[str, str], database: Database) -> bool:
    """Tell whether a line under a header is a row, and not the prompt or remark that follows the last one."""
    name = row.get("name", "")
    return bool(
        re.fullmatch(DRIVER, row.get("driver", ""))
        or _CAPABILITY.fullmatch(row.get("capability", ""))
        or (len(row) > 1 and re.fullmatch(r"\d{1,7}(?: ?MiB)?", row.get("memory", "")))
        or _BRANDED.fullmatch(name)
        or (name and find(database, name))
    )


def csv_gpus(text: str, database: Database, *, guess: bool) -> tuple[list[Gpu], str | None]:
    """Return the GPUs and the driver in the output of --query-gpu. With `guess`, read rows without a header too."""
    rows = list(_rows(text, database, guess=guess))
    drivers = [row["driver"] for row in rows if re.fullmatch(DRIVER, row.get("driver", ""))]
    gpus = [_gpu_in_row(row) for row in rows if "name" in row or "capability" in row]
    # Rows of several machines may have been joined, and the oldest driver is the one to go by.
    return gpus, min(drivers, key=lambda driver: tuple(map(int, driver.split("."))), default=None)


def _gpu_in_row(row: dict[str, str]) -> Gpu:
    capability = Capability.parse(row["capability"]) if _CAPABILITY.fullmatch(row.get("capability", "")) else None
    return Gpu(_name(row.get("name", "")), capability, _number(row.get("memory", "")) or None)
