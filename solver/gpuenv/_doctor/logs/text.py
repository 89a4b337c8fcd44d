"""From a log as it was saved or pasted to the words that the program wrote."""

from __future__ import annotations

import html
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

# Ends a line that a terminal probably cut at its width, so that a number or a name may go on in the next.
WRAP = "\r"
# What matching ignores: spaces, and the quotes and emphasis that locales and editors change or add.
IGNORED = " \t\n\r\"'`*\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d"
# Starts a line that stands for the part of a long log that was not read.
GAP = "\ufff9lines left out: "
_SQUASH = str.maketrans("", "", IGNORED)
_PIECE = 500  # longer lines are cut, so that the text around a match has a bounded size
_WIDTHS = (79, 80, 100, 119, 120)

_COLOUR = re.compile(r"(?:\x1b|\u241b|\u2190|\^\[|\ufffd)\[[0-9;?]{0,24}[A-Za-z]|\[(?:\d{1,3};){0,8}\d{1,3}m")
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\u00ad\u200b-\u200f\u2028\u2029\ufeff]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x1b|033|.)")
_ESCAPED = {"n": "\n", "r": "", "t": " ", "x1b": "\x1b", "033": "\x1b", **{char: char for char in "\"'\\/"}}
_DRIVE = re.compile(r"\b[A-Za-z]:\\(?![\\nr])")
_MARKDOWN_ESCAPE = re.compile(r"\\(?=[*\[\]#<>]|_\w|_\\_)")
_TAG = re.compile(r"<br ?/?>|</?(?:pre|code|span|b|p|em|strong|div)(?: [^<>]{0,200})?>")
_STAMP = r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?:?"
# What mail, boxes, launchers, containers and CI put before every line, and so in the middle of a long message.
_PREFIX = re.compile(
    rf"(?:\s{{0,80}}(?:[>\u2502\u2503\u2551]|{_STAMP}(?: std(?:out|err) [FP](?= ))?"
    r"|\[(?:rank|default)\d+\]:|#\d+ \d+\.\d+ "
    r"|\([\w.-]{1,40}(?: [\w.-]{1,20})? pid=\d+[^()]{0,40}\)|[\w.-]{1,60}[-_]\d+ +\| |\[\d+,\d+\]<std(?:out|err)>:"
    r"|[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S{1,64} [\w.-]{1,40}\[\d+\]:|\d{1,4}>|\d{1,4}: )){1,6}"
)
# IPython and rich print the code around each frame, with messages that were never raised.
_SOURCE = re.compile(r"(?:-+> *|\u2771 *)?\d{1,5}(?: \u2502| {2,}(?:raise |f?[\"']|warnings\.warn|msg )| raise )")


def squash(text: str) -> str:
    return text.translate(_SQUASH).lower()


def _unescaped(line: str) -> str:
    """Undo JSON's or Python's quoting, unless the backslashes are those of a Windows path."""
    found = _ESCAPE.findall(line)
    if not all(name in _ESCAPED or len(name) == 5 for name in found) or _DRIVE.search(line):
        return _MARKDOWN_ESCAPE.sub("", line)
    text = _ESCAPE.sub(lambda one: _ESCAPED[one[1]] if one[1] in _ESCAPED else chr(int(one[1][1:], 16)), line)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _plain_lines(text: str) -> Iterator[tuple[int, str]]:
    number = 0
    for line in text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        if line.startswith(GAP) and re.fullmatch(r"[0-9]{1,15}", line[len(GAP) :]):
            number += int(line[len(GAP) :]) - 1
            continue
        number += 1
        for _ in range(2):  # an error's repr inside a JSON record
            line = _unescaped(line) if "\\" in line else line
        if "<" in line:
            line = _TAG.sub(lambda tag: "\n" if tag[0].startswith("<br") else "", line)
        if "&" in line:
            line = re.sub(r"&(?:[a-z]{2,6}|#\d{1,5}|#x[0-9a-fA-F]{1,4});", lambda one: html.unescape(one[0]), line)
        if "[" in line:
            line = _COLOUR.sub("", line)
        if not line.isascii():
            line = unicodedata.normalize("NFKC", line)
        for part in _INVISIBLE.sub("", line).split("\n"):
            yield number, part


class Log:
    """A text without its decoration, searchable whatever its spaces and line breaks."""

    def __init__(self, text: str) -> None:
        plain = list(_plain_lines(text))
        lengths = [0, *(len(line) for _, line in plain), 0]
        longest, had_prefix = max(lengths), False
        self.numbers: list[int] = []
        self.lines: list[str] = []  # each with its line end
        for index, (number, line) in enumerate(plain):
            before, length, after = lengths[index : index + 3]
            prefix = _PREFIX.match(line)
            # After a line without a task's label, `12: ` is the end of a name that was cut.
            if prefix and not had_prefix and prefix[0].rstrip(":> ").isdecimal():
                prefix = None
            had_prefix = bool(prefix or _PREFIX.match(line))
            line = line[prefix.end() :] if prefix else line
            body = line.strip().rstrip(" \u2502\u2503\u2551")
            if not body or _SOURCE.match(body):
                continue
            # A time, an indent or a capitalised word starts something new, unless the lines show a terminal's width.
            is_new = ":" in prefix[0] if prefix else re.match(r"\s|[A-Z][a-z]", line)
            if self.lines and is_new and before not in (*_WIDTHS, length, lengths[index - 1]):
                self.lines[-1] = self.lines[-1][:-1] + "\n"
            is_cut = length >= 20 and after and length in (*_WIDTHS, longest, before, after) and line[-1] != " "
            pieces = [body[start : start + _PIECE] + WRAP for start in range(0, len(body), _PIECE)]
            pieces[-1] = pieces[-1][:-1] + (WRAP if is_cut else "\n")
            self.lines += pieces
            self.numbers += [number] * len(pieces)
        squashed = [squash(line) for line in self.lines]
        self.squashed = "".join(squashed)
        self._starts = list(accumulate(map(len, squashed), initial=0))

    def line_at(self, offset: int) -> int:
        """The index of the line that holds this place of the squashed text."""
        return min(max(bisect_right(self._starts, offset) - 1, 0), len(self.lines) - 1)

    def around(self, first: int, last: int, reach: int) -> str:
        """The squashed text of some lines, and `reach` characters on either side."""
        return self.squashed[max(self._starts[first] - reach, 0) : self._starts[last + 1] + reach]
