"""Marks that are put into a chat, to see where a template puts its parts.

They are digits, which pass unchanged through trimming, escaping and changes of case.
"""

import re
from typing import Any

from .chat_records import is_parts

# Only its first digit is a 9, so that the text before a mark can't become part of it.
_START = "9" + "30571826403"
_MARK = re.compile(_START + "([0-9]{8})")


def mark(number: int) -> str:
    return f"{_START}{number:08d}"


def take_out_marks(text: str) -> tuple[str, list[tuple[int, int]]]:
    """Returns the bare text, and in its order each mark's number and place."""
    pieces = _MARK.split(text)
    found, place = [], 0
    for before, number in zip(pieces[::2], pieces[1::2], strict=False):
        place += len(before)
        found.append((int(number), place))
    return "".join(pieces[::2]), found


def enclose(content: Any, opening: str, closing: str) -> Any:
    """Marks each string of a turn's content, inside the white space that a template may trim."""
    if isinstance(content, str):
        end = len(content.rstrip())
        start = end - len(content[:end].lstrip())
        return content[:start] + opening + content[start:end] + closing + content[end:]
    if is_parts(content):
        return [{**part, "text": enclose(part["text"], opening, closing)} for part in content]
    if isinstance(content, list):
        return [enclose(item, opening, closing) for item in content]
    if isinstance(content, dict):
        return {key: enclose(value, opening, closing) for key, value in content.items()}
    return content
