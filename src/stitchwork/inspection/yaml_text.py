"""Writing commented YAML in which a user's text stays text."""

import re
from typing import Any

import yaml

PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_/][\w./-]*")


def flow(value: Any) -> str:
    """A value on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and not PLAIN.fullmatch(value):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=float("inf")).strip()
    return "null" if value is None else str(value)


def comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def setting(key: str, value: Any, remark: str = "") -> str:
    line = f"{flow(key)}: {flow(value)}"
    return f"{line}  {comment(remark)}" if remark else line


def section(key: str, lines: list[str], remark: str = "") -> list[str]:
    return [f"{flow(key)}:" + (f"  {comment(remark)}" if remark else ""), *(f"  {line}" for line in lines)]
