"""The message templates and conditions of signatures, which refer to fields as `{name}`.

In a template, `<<first||second>>` is an optional part with alternative wordings.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet

from gpuenv._core.model import matches

_FIELD = re.compile(r"\{([a-z_]+)\}")
_OPTIONAL = re.compile(r"<<(.*?)>>", re.DOTALL)


def _fields_of(template: str) -> set[str]:
    return set(_FIELD.findall(template))


def check_template(template: str, known: Collection[str], certain: Collection[str]) -> str:
    """Validate a template, and return it on one line.

    Every field must be `known`, and one outside `<< >>` must also be `certain` to have a value.
    """
    if unknown := sorted(_fields_of(template) - set(known)):
        raise ValueError(f"{{{unknown[0]}}} is not a field")
    if uncertain := sorted(_fields_of(_OPTIONAL.sub("", template)) - set(certain)):
        raise ValueError(f"{{{uncertain[0]}}} may have no value, so it belongs inside << >>")
    return " ".join(template.split())


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fill in a template. Of an optional part, the first wording whose fields all have values is kept, if any."""

    def choose_wording(optional: re.Match[str]) -> str:
        for wording in optional[1].split("||"):
            if _fields_of(wording) <= values.keys():
                return wording
        return ""

    chosen = _OPTIONAL.sub(choose_wording, template)
    return _FIELD.sub(lambda field: values[field[1]], chosen).strip()


@dataclass(frozen=True)
class Condition:
    """A test of one field: a version specifier, or globs separated by spaces. Either may name other fields."""

    field: str
    test: str

    @classmethod
    def parse(cls, field: str, test: str, known: Collection[str]) -> Condition:
        """Return the condition. Raises ValueError for an unknown field or a malformed specifier."""
        check_template(test, known=known, certain=known)
        condition = cls(field, test)
        if condition._is_specifier:
            SpecifierSet(_FIELD.sub("1", test))
        return condition

    @property
    def _is_specifier(self) -> bool:
        return self.test.startswith(("<", ">", "=", "!"))

    def holds(self, values: Mapping[str, str]) -> bool:
        """Tell whether the condition is known to hold. It is not when one of its fields has no value."""
        if not {self.field, *_fields_of(self.test)} <= values.keys():
            return False
        value = values[self.field]
        test = fill(self.test, values)
        if not self._is_specifier:
            return any(fnmatchcase(value.lower(), glob) for glob in test.lower().split())
        try:
            return matches(value, test)
        except ValueError:
            return False
