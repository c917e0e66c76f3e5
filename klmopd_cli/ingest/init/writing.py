"""A spec as YAML, with a comment beside each guess."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from klmopd_cli.text import printable


@dataclass(frozen=True)
class Noted:
    value: Any
    notes: list[str]  # the first goes beside the value, and the others below it


def without_notes(value: Any) -> Any:
    if isinstance(value, Noted):
        return without_notes(value.value)
    if isinstance(value, dict):
        return {key: without_notes(each) for key, each in value.items()}
    return [without_notes(each) for each in value] if isinstance(value, list) else value


def yaml_lines(section: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in section.items():
        start = f"{indent}{_flow(key)}:"
        if isinstance(value, Noted):
            yield f"{start} {_flow(value.value)}  # {printable(value.notes[0])}"
            yield from (f"{indent}  # {printable(note)}" for note in value.notes[1:])
        elif isinstance(value, dict) and value:
            yield start
            yield from yaml_lines(value, indent + "  ")
        elif key == "files" and isinstance(value, list) and all(isinstance(v, dict) for v in value):
            yield start
            for file in filter(None, value):
                first, *others = yaml_lines(file, indent + "    ")
                yield from (f"{indent}  - {first.lstrip()}", *others)
        else:
            yield f"{start} {_flow(value)}"


def _flow(value: Any) -> str:
    """One line of YAML, with quotes wherever text could be taken for something else."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(each)}" for k, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_word = re.fullmatch(r"(?!(null|true|false|yes|no|on|off)$)[a-z_/][\w./-]*", value.lower())
    return value if is_word else json.dumps(value, ensure_ascii=not value.isprintable())
