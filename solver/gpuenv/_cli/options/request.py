"""The options that say what is wanted."""

from __future__ import annotations

import argparse

from gpuenv._cli.options import repeated


def request(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("request")
    repeated(group, "--framework", "frameworks", "SPEC", "torch, tensorflow==2.15.1, jax, onnxruntime, cupy, tensorrt")
    group.add_argument("--python", metavar="VERSION", help="such as 3.12")
    group.add_argument("--cuda", metavar="VERSION", help="the CUDA that the build uses, such as 12 or 12.6")
    group.add_argument("--cpu", action="store_true", help="ask for a CPU build")
    repeated(group, "--with", "conda", "SPEC", "another conda package")
    repeated(group, "--pip", "pip", "SPEC", "another PyPI package, git+https://... or a folder")
    repeated(group, "--source", "sources", "NAME", "conda, pypi, pytorch or nvidia; default: GPUENV_SOURCES, or all")
    return group


def dated_request(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = request(parser)
    group.add_argument("--as-of", metavar="DATE", help="take nothing that was released after this day, as 2021-01-31")
    return group


def whole_request(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """For the commands that lock."""
    group = dated_request(parser)
    text = "a project to install for editing, as pip's -e (repeatable)"
    group.add_argument("-e", "--editable", action="append", default=[], metavar="FOLDER", help=text)
    repeated(group, "--index", "indexes", "PACKAGE=URL", "take this PyPI package from this index alone")
    repeated(group, "--find-links", "links", "PACKAGE=PLACE", "take it from this folder or page of files alone")
    group.add_argument("--kernel", action="store_true", help="add ipykernel, and register a Jupyter kernel")
    group.add_argument("--build-tools", action="store_true", help="add nvcc and all else that builds CUDA extensions")
    return group


def first_request(parser: argparse.ArgumentParser) -> None:
    text = "make the environment that builds the framework, without the framework"
    whole_request(parser).add_argument("--from-source", action="store_true", help=text)
