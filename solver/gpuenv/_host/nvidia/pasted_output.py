"""Hosts from what nvidia-smi and PyTorch's collect_env print, alone or amid other text. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from gpuenv._catalog.database import Database
from gpuenv._core.model import Finding, Gpu, Host, major, parse_version
from gpuenv._host.nvidia import smi
from gpuenv._host.nvidia.driver import DriverReading, smi_fault
from gpuenv._host.nvidia.driver_findings import failure, mig_note, other_gpu_note
from gpuenv._host.nvidia.gpu_names import implied_platform, other_vendor, with_capability
from gpuenv._host.nvidia.kernel_module import Kernel
from gpuenv._host.parse_values import is_windows_branch
from gpuenv._host.system import known_features

_BANNER = re.compile(r"NVIDIA-SMI (\d[\d.]{0,15}) ?(?:Driver|KMD) Version ?: ?")
# Where the output of one run starts. Each kind is counted by itself, since one machine may be shown in several.
_STARTS = (_BANNER, re.compile(r"=NVSMI LOG=|<nvidia_smi_log>"), re.compile(r"\bPyTorch version ?:"))
_DRIVER = re.compile(rf"(?:(?:driver|kmd) version ?: ?|<(?:driver|kmd)_version>)({smi.DRIVER})", re.IGNORECASE)
_CUDA = re.compile(r"(?:CUDA (?:UMD )?Version ?: ?|<cuda(?:_umd)?_version>)(\d\d?\.\d)\b")
_COMPLAINT = re.compile(
    r"(?:Failed to initialize NVML|NVIDIA-SMI (?:has failed|couldn't find)|No devices were found"
    r"|Unable to determine the device handle)[^\n]{0,120}"
)
_LINUX = re.compile(
    r"Persistence-M|(?:Persistence Mode ?: ?|<persistence_mode>)(?:En|Dis)abled|\bOS ?: ?.{0,60}\((?:x86|aa)"
)
_WINDOWS = re.compile(r"\b(?:WDDM|TCC|MCDM)\b|Driver-Model|\bOS ?: ?(?:Microsoft )?Windows|Python platform ?: ?Windows")
_WINDOWS_PROMPT = re.compile(r"\b[A-Z]:\\[^\n>]{0,200}> ?(?:\S{0,200}\\)?nvidia-smi|nvidia-smi\.exe")
_MIG = re.compile(r"\| ?Enabled\*? ?\||MIG Mode\s{1,3}Current ?: ?Enabled|<current_mig>Enabled|\bMIG \dg\.\d+gb")


def _field(text: str, name: str) -> str:
    """A line of collect_env."""
    found = re.search(rf"\b{name} ?: ?([^\n]{{0,3000}})", text)
    return found[1].strip() if found else ""


def _gpus(text: str, database: Database) -> tuple[list[Gpu], str | None]:
    """The best list among the layouts that the text holds, and a driver if only its CSV names one."""
    lists = [smi.table_gpus(text), smi.queried_gpus(text), smi.listed_gpus(text)]
    model = re.sub(r" ?Nvidia driver.*", "", _field(text, "GPU models and configuration"))
    if not lists[2] and model and not re.match(r"Could not|No CUDA|None|N/A", model):
        lists.append([Gpu(model[:80], None)])
    rows, driver = smi.csv_gpus(text, database, guess=not any(lists) and not _field(text, "PyTorch version"))
    # A table that is cut short still shows that there are more cards than a shorter list has.
    return max([*lists, rows], key=lambda gpus: (len(gpus), _identified(gpus, database))), driver


def _identified(gpus: Sequence[Gpu], database: Database) -> int:
    return sum(with_capability(database, gpu).capability is not None for gpu in gpus)


def _versions(text: str, database: Database, system: str) -> tuple[str | None, str | None]:
    """The driver and its CUDA. nvidia-smi's banner outranks whatever somebody wrote above it."""
    banner = _BANNER.search(text)
    driver = _DRIVER.search(text, banner.start() if banner else 0) or _DRIVER.search(text)
    near = driver or banner
    cuda = _CUDA.search(text, near.start(), near.end() + 200) if near else None
    native = database.cuda.native(driver[1], system) if driver else None
    # A lower figure is an installed toolkit's, written down beside the driver; except on a Jetson, which has no table.
    is_toolkit = cuda and native and not banner and parse_version(cuda[1]) < parse_version(native.version)
    return driver[1] if driver else None, cuda[1] if cuda and not is_toolkit else None


def _system(text: str, driver: str | None) -> tuple[str | None, bool]:
    """linux, win or osx, and whether the text shows it rather than suggests it."""
    if re.search(r"\bOS ?: ?(?:macOS|Mac OSX)", text):
        return "osx", True
    if _LINUX.search(text) or re.search(r"Python platform ?: ?Linux", text):
        return "linux", True
    if _WINDOWS.search(text):
        return "win", True
    if driver and driver.count(".") == 2:
        return "linux", False
    if _WINDOWS_PROMPT.search(text) or is_windows_branch(driver):
        return "win", False
    return None, False


def _is_wsl(text: str, driver: str | None) -> bool:
    """Under WSL2, nvidia-smi is Linux's and the driver is Windows', so their versions differ."""
    banner = _BANNER.search(text)
    differs = bool(banner and driver and driver.count(".") == 1 and major(driver) > 450 and banner[1] != driver)
    return differs or "microsoft-standard" in text or is_windows_branch(driver)


def _platform(text: str, system: str | None, gpus: Sequence[Gpu], local: str, database: Database) -> tuple[str, bool]:
    """The platform, and whether the text shows the processor."""
    processor = re.search(r"x86_64|aarch64|arm64", f"{_field(text, 'OS')} {_field(text, 'Python platform')}")
    is_arm = bool(processor and processor[0] != "x86_64")
    if system == "win":
        return "win-64", True
    if system == "osx":
        return "osx-64" if processor and not is_arm else "osx-arm64", bool(processor)
    if processor:
        return "linux-aarch64" if is_arm else "linux-64", True
    fits = local.startswith("linux") or (system is None and local.startswith("win"))
    return implied_platform(database, gpus) or (local if fits else "linux-64"), False


def _environment(text: str, host: Host) -> Host:
    """What collect_env says about the machine beyond its GPUs."""
    # Before 3.8, Python reported the oldest glibc that it was built for.
    glibc = re.search(r"glibc-?(2\.(?:1[7-9]|[2-9]\d))\b", _field(text, "Libc version"))
    macos = re.match(r"(?:macOS|Mac OSX) (\d\d\.\d+)", _field(text, "OS"))
    toolkit = re.match(r"\d\d?\.\d", _field(text, "CUDA runtime version"))
    cudnns = set(re.findall(r"/libcudnn\.so\.(\d\d?\.\d+\.\d+)", text)) if _field(text, "cuDNN version") else set()
    return replace(
        host,
        glibc=glibc[1] if glibc and host.system == "linux" else None,
        macos=macos[1] if macos else None,
        cpu_features=known_features(_field(text, "Flags")),
        system_cuda=toolkit[0] if toolkit else None,
        system_cudnn=cudnns.pop() if len(cudnns) == 1 else None,
    )


def _complaint(text: str) -> Finding | None:
    """A failure of nvidia-smi, unless a later run in the same text succeeded."""
    last = next(reversed(list(_COMPLAINT.finditer(text))), None)
    if last is None:
        return None
    later = text[last.end() :]
    if "device handle" not in last[0] and (smi.table_gpus(later) or smi.queried_gpus(later) or smi.listed_gpus(later)):
        return None
    library = re.search(rf"NVML library version ?: ?({smi.DRIVER})", text)
    module = re.search(rf"Kernel Module(?: for \w+)? ({smi.DRIVER})", text)
    fault = smi_fault(last[0])
    reading = DriverReading(
        "nvidia-smi", fault, last[0].partition(". ")[0].rstrip(". "), library and f".so.{library[1]}"
    )
    return failure(reading, Kernel(module=module[1] if module else None))


def _host(text: str, local: str, database: Database) -> Host | None:
    listed, csv_driver = _gpus(text, database)
    system, is_shown = _system(text, _versions(text, database, "linux")[0] or csv_driver)
    driver, cuda = _versions(text, database, system or "linux")
    driver = driver or csv_driver
    complaint, is_report = _complaint(text), bool(_field(text, "Is CUDA available"))
    if not (listed or driver or complaint or is_report):
        return None
    others = [gpu.name for gpu in listed if gpu.name and other_vendor(gpu.name) in ("AMD", "Intel")]
    gpus = [with_capability(database, gpu, driver) for gpu in listed if gpu.name not in others]
    # A driver that answers, or one that fails, has a card. So may a machine whose report could not tell.
    could_not_tell = system != "osx" and _field(text, "GPU models and configuration").startswith("Could not")
    if not gpus and (driver or complaint or could_not_tell):
        gpus = [Gpu(None, None)]
    platform, has_processor = _platform(text, system, gpus, local, database)
    notes = [complaint, other_gpu_note(others, alone=not gpus), mig_note() if _MIG.search(text) else None]
    host = Host(
        platform,
        driver=driver,
        cuda=cuda,
        gpus=tuple(gpus),
        wsl=platform == "linux-64" and system == "linux" and _is_wsl(text, driver),
        assumed=() if is_shown and has_processor else ("platform",),
        findings=tuple(filter(None, notes)),
    )
    return _environment(text, host) if is_report else host


def _runs(text: str) -> Iterator[str]:
    """The text, cut where the same kind of output starts again."""
    starts = max(([found.start() for found in pattern.finditer(text)] for pattern in _STARTS), key=len)
    return (text[start:end] for start, end in pairwise([0, *starts[1:], len(text)]))


def read_transcript(text: str, local: str, database: Database) -> list[Host]:
    """One host for each run that the text holds. `local` is the platform to assume where nothing suggests another."""
    if not re.search(r"NVIDIA-SMI|Product Name|PyTorch version", text):
        text = re.sub(r"(?<=[^\s,])\t", ",", text)  # CSV that went through a spreadsheet
    text = re.sub(r"\n\s+", "\n", re.sub(r"[^\S\n]+", " ", text))
    return [host for run in _runs(text) if (host := _host(run, local, database))]
