"""The pattern language of signatures: a message's own words, `{field}` for a value and `...` for a gap."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, islice

from gpuenv._doctor.logs.text import IGNORED, WRAP, Log, squash

_GAP = 300
_REACH = 700  # of a pattern on either side of its longest words
_PLACES = 40  # how many different places of one message are read, from each end of the log
_SKIP = f"[{re.escape(IGNORED)}]{{0,200}}+"
_PARTS = re.compile(r"(\{[a-z_]+\}|\.\.\.)")
_ATOM = re.compile(r"\{\d+,\d+\}\+?|\(\?<?[!=][^)]*\)|(\\[dw.]|\[[^]]+\]|[a-z_])")

_VERSION = r"\d{1,6}(?:\.\d{1,4}){0,3}(?!\d)"
_FILE = r"(?<![\w.+-])[\w+-][\w.+-]{0,80}?\.(?:so(?:\.\d{1,3}){0,3}|dll|pyd)(?![a-z])"
_KINDS = {
    _VERSION: "version other found wanted build_cuda system_cuda system_cudnn cudnn driver driver_cuda glibc python"
    " capability",
    r"\d{1,5}(?!\d)": "number",
    r"\d{2,3}(?!\d)": "sm",
    r"[0-9a-f]{3,3}": "hex_sm",
    _FILE: "library",
    r"[\w+-]{1,60}\.(?:hpp|cuh|h)(?!\w)": "header",
    r"\w[\w-]{0,80}": "name package",
    r"cpu|cu\d{2,3}": "variant",
    r"\w{1,600}": "symbol",
    r"[\w +/()-]{2,60}?": "gpu",
    r"(?:(?:sm|compute)_\d{2,3}[af]{0,1}[ ,'\n]{0,8}){1,40}": "archs",
}
FIELDS = {name: kind for kind, names in _KINDS.items() for name in names.split()}
VERSIONS = frozenset(_KINDS[_VERSION].split())
CHECKED = {
    "driver": r"[1-9]\d\d(\.\d+){1,2}",
    "capability": r"[1-9]\d?\.\d",
    "python": r"[23]\.\d\d?",
    **dict.fromkeys(("driver_cuda", "build_cuda", "system_cuda"), r"[1-9]\d?(\.\d)?"),
    **dict.fromkeys(("sm", "hex_sm"), "(?!)"),  # they become `capability`
}


def _spelled(name: str, value: str) -> tuple[str, str]:
    """Programs print CUDA 12.4 as 12040, capability 8.6 as sm_86 or 0x806, and cuDNN 8.9.2 as 8902."""
    if name == "sm":
        return "capability", f"{int(value[:-1])}.{value[-1]}"
    if name == "hex_sm":
        return "capability", f"{int(value[0], 16)}.{int(value[1:], 16)}"
    if name.endswith("cuda") and re.fullmatch(r"\d{4,5}", value):
        return name, f"{int(value) // 1000}.{int(value) % 1000 // 10}"
    if name in ("cudnn", "wanted") and (whole := re.fullmatch(r"([5-9])(\d\d?)(\d\d)", value)):
        return name, ".".join(str(int(part)) for part in whole.groups())
    if name.endswith("cuda") or name == "python":
        return name, ".".join(value.split(".")[:2])
    return name, value


def _values(match: re.Match[str]) -> dict[str, str]:
    """In their usual spelling, without those that cannot be what they seem."""
    pairs = (_spelled(name, value.replace(WRAP, "").strip()) for name, value in match.groupdict().items())
    return {name: value for name, value in pairs if re.fullmatch(CHECKED.get(name, ".+"), value, re.DOTALL)}


def _wrappable(expression: str) -> str:
    return _ATOM.sub(lambda one: f"(?:{WRAP}?{one[1]})" if one[1] else one[0], expression)


def _words(text: str) -> str:
    words = _SKIP.join(r"[/\\]{1,4}" if char == "/" else re.escape(char) for char in squash(text))
    return words + r"(?!\d)" * text.endswith(tuple("0123456789"))


@cache
def _compiled(text: str) -> re.Pattern[str]:
    def part(piece: str) -> str:
        if piece == "...":
            return f".{{0,{_GAP}}}?"
        name = piece[1:-1]
        return f"(?P<{name}>{_wrappable(FIELDS[name])})" if _PARTS.fullmatch(piece) else _words(piece)

    return re.compile(_SKIP.join(part(piece) for piece in _PARTS.split(text) if squash(piece)), re.I | re.S | re.A)


@dataclass(frozen=True)
class Match:
    first: int  # indexes of the log's lines
    last: int
    values: Mapping[str, str]
    quote: str


@dataclass(frozen=True)
class Pattern:
    text: str
    fields: frozenset[str]
    anchor: str  # its longest run of words, squashed: only the text around this is ever given to a regular expression

    @classmethod
    def parse(cls, text: str) -> Pattern:
        pieces = _PARTS.split(text)
        names = [piece[1:-1] for piece in pieces[1::2] if piece != "..."]
        if unknown := sorted(set(names) - set(FIELDS)):
            raise ValueError(f"{text!r} has {{{unknown[0]}}}, which is not one of {', '.join(sorted(FIELDS))}")
        anchor = max((run for piece in pieces[::2] for run in squash(piece).split("/")), key=len)
        if len(anchor) < 3 or len(set(names)) < len(names) or pieces.count("...") > 2:
            raise ValueError(f"{text!r} needs three letters in a row, no field twice and at most two gaps")
        return cls(text, frozenset(names), anchor)

    def _places(self, log: Log, *, backwards: bool) -> Iterator[int]:
        """Where the anchor stands, leaving out the repeats of a message."""
        text, seen = log.squashed, set()
        place = text.rfind(self.anchor) if backwards else text.find(self.anchor)
        for _ in range(_PLACES * 500):
            if place < 0:
                return
            if (context := text[max(place - 30, 0) : place + len(self.anchor) + 30]) not in seen:
                seen.add(context)
                yield place
            place = text.rfind(self.anchor, 0, place) if backwards else text.find(self.anchor, place + 1)

    def find(self, log: Log) -> list[Match]:
        if self.anchor not in log.squashed:
            return []
        places = set(islice(self._places(log, backwards=False), _PLACES))
        if len(places) == _PLACES:
            places.update(islice(self._places(log, backwards=True), _PLACES))
        found: dict[object, Match] = {}
        for place in sorted(places):
            low, own, high = (log.line_at(place + step) for step in (-_REACH, 0, _REACH))
            lines = log.lines[low : high + 1]
            starts, window = list(accumulate(map(len, lines), initial=0)), "".join(lines)
            for one in _compiled(self.text).finditer(window):
                first, last = (low + bisect_right(starts, at) - 1 for at in (one.start(), one.end() - 1))
                if first <= own <= last:
                    values = _values(one)
                    begin = max(starts[first - low], one.start() - 100)
                    quote = window[begin : min(starts[last - low + 1], one.end() + 100)]
                    quote = "..." * (begin > starts[first - low]) + " ".join(quote.split())
                    found.setdefault((first, *values.values()), Match(first, last, values, quote))
        return list(found.values())
