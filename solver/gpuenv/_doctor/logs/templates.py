"""Messages and conditions, filled in with what is known."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet

from gpuenv._core.model import matches

_FIELD = re.compile(r"\{([a-z_]+)\}")
_OPTIONAL = re.compile(r"<<(.*?)>>", re.DOTALL)


def fields_of(template: str) -> set[str]:
    return set(_FIELD.findall(template))


def check_template(template: str, known: Collection[str], certain: Collection[str]) -> str:
    """A field outside `<< >>` must be one that is sure to have a value."""
    if unknown := sorted(fields_of(template) - set(known)):
        raise ValueError(f"{{{unknown[0]}}} is not a field")
    if unsure := sorted(fields_of(_OPTIONAL.sub("", template)) - set(certain)):
        raise ValueError(f"{{{unsure[0]}}} may have no value, so it belongs inside << >>")
    return " ".join(template.split())


def fill(template: str, values: Mapping[str, str]) -> str:
    """Of `<<first||second>>`, keep the first wording whose fields are all known, or none."""

    def choose(part: re.Match[str]) -> str:
        return next((text for text in part[1].split("||") if fields_of(text) <= values.keys()), "")

    return _FIELD.sub(lambda field: values[field[1]], _OPTIONAL.sub(choose, template)).strip()


@dataclass(frozen=True)
class Condition:
    """A field's test: a version specifier, or globs separated by spaces. Either may name other fields."""

    field: str
    test: str

    @classmethod
    def parse(cls, field: str, test: str, known: Collection[str]) -> Condition:
        check_template(test, known, known)
        condition = cls(field, test)
        if condition._is_range:
            SpecifierSet(_FIELD.sub("1", test))
        return condition

    @property
    def _is_range(self) -> bool:
        return self.test.startswith(("<", ">", "=", "!"))

    def holds(self, values: Mapping[str, str]) -> bool:
        """False also when a value is not known."""
        if not {self.field, *fields_of(self.test)} <= values.keys():
            return False
        value, test = values[self.field], fill(self.test, values)
        if not self._is_range:
            return any(fnmatchcase(value.lower(), glob) for glob in test.lower().split())
        try:
            return matches(value, test)
        except ValueError:
            return False
