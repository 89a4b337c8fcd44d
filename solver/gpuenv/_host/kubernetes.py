"""Hosts from `kubectl get nodes -o json`, by the labels of NVIDIA's GPU feature discovery. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpuenv._base.errors import InputError
from gpuenv._base.text import printable
from gpuenv._core.model import Capability, Finding, Gpu, Host
from gpuenv._host import parse_values as values

_MOST_GPUS = 64
_PROCESSORS = {"amd64": "64", "arm64": "aarch64"}
# Time slicing, MPS and MIG add these to the product.
_SUFFIXES = re.compile(r"(?:-MIG-.*|-SHARED)$")
# Where feature discovery is not installed, the clouds' own labels name the card, though not its driver.
_CLOUD_LABELS = ("cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator")
_PRESENCE_LABELS = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")


def is_kubernetes(data: object) -> bool:
    return isinstance(data, dict) and (data.get("kind") == "Node" or ("items" in data and "gpus" not in data))


def _table(data: Any, *keys: str) -> Mapping[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _version(labels: Mapping[str, str], name: str) -> str:
    """From the labels of today, or from the deprecated ones, which have no `full`."""
    old = (labels.get(f"cuda.{name}.{part}") for part in ("major", "minor", "rev"))
    return labels.get(f"cuda.{name}-version.full") or ".".join(filter(None, old))


def _number(text: object) -> int:
    return int(str(text)) if re.fullmatch(r"[0-9]{1,9}", str(text)) else 0


def _gpus(node: Mapping[str, Any], nvidia: Mapping[str, str]) -> tuple[Gpu, ...]:
    labels = _table(node, "metadata", "labels")
    # With the "mixed" strategy, a node whose cards are all partitioned has a product for each kind of slice only.
    slices = [product for key, product in nvidia.items() if key.startswith("mig-") and key.endswith(".product")]
    clouds = [str(labels[key]) for key in _CLOUD_LABELS if str(labels.get(key)).startswith("nvidia")]
    product = printable(next(filter(None, [nvidia.get("gpu.product"), *slices, *clouds]), "")[:200])
    capability = None
    with suppress(ValueError):
        capability = Capability.parse(f"{nvidia.get('gpu.compute.major')}.{nvidia.get('gpu.compute.minor')}")
    capacity = _table(node, "status", "capacity")
    offered = sum(_number(count) for name, count in capacity.items() if name.startswith("nvidia.com/"))
    if not (product or capability or offered or any(labels.get(key) == "true" for key in _PRESENCE_LABELS)):
        return ()
    gpu = Gpu(
        _SUFFIXES.sub("", product).replace("-", " ") or None, capability, _number(nvidia.get("gpu.memory")) or None
    )
    # The count is then one of slices, and a process can use only one of those.
    count = 1 if "-MIG-" in product else _number(nvidia.get("gpu.count")) or offered
    return (gpu,) * min(max(count, 1), _MOST_GPUS)


def _node(node: Mapping[str, Any], name: str, where: str) -> Host:
    labels, info = _table(node, "metadata", "labels"), _table(node, "status", "nodeInfo")
    nvidia = {key.removeprefix("nvidia.com/"): str(v) for key, v in labels.items() if key.startswith("nvidia.com/")}
    processor = str(info.get("architecture") or labels.get("kubernetes.io/arch") or "")
    system = "win" if (info.get("operatingSystem") or labels.get("kubernetes.io/os")) == "windows" else "linux"
    driver, cuda = _version(nvidia, "driver"), _version(nvidia, "runtime")
    try:
        return Host(
            f"{system}-{_PROCESSORS.get(processor, processor or '64')}",
            driver=values.parse_driver(driver) if driver else None,
            cuda=values.parse_cuda(cuda) if cuda else None,
            gpus=_gpus(node, nvidia),
            assumed=() if processor else ("platform",),
            names=(printable(name),),
        )
    except ValueError as error:
        raise InputError(f"{where}: a label of node {name} is invalid: {error}.") from None


def read_nodes(data: Mapping[str, Any], where: str) -> list[Host]:
    """The nodes that have an NVIDIA GPU. Their glibc is left open, since a container brings its own."""
    items: Sequence[Any] = data["items"] if isinstance(data.get("items"), list) else [data]
    hosts = []
    for index, node in enumerate(items):
        if not isinstance(node, dict) or node.get("kind", "Node") != "Node" or "metadata" not in node:
            kind = f"a {node['kind']}" if isinstance(node, dict) and "kind" in node else "something else"
            raise InputError(f"{where}: item {index} is {kind}, not a node.", "Run `kubectl get nodes -o json`.")
        hosts.append(_node(node, str(_table(node, "metadata").get("name") or f"item {index}"), where))
    kept = [host for host in hosts if host.gpus]
    if not kept:
        raise InputError(
            f"{where}: none of its {len(hosts):,} nodes has the labels of an NVIDIA GPU.",
            "Install NVIDIA's GPU feature discovery, or describe the nodes with --gpu and --driver.",
        )
    if len(kept) == len(hosts):
        return kept
    note = Finding(
        "nodes-skipped", "info", f"Left out for having no NVIDIA GPU: {len(hosts) - len(kept):,} of the nodes."
    )
    return [replace(host, findings=(note,)) for host in kept]
