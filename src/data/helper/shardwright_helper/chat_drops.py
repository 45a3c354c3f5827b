"""Finds what a template leaves out of a chat, by marking every part and looking for the marks."""

import json
from collections.abc import Iterator
from typing import Any

from .chat_marks import enclose, mark, take_out_marks
from .chat_records import TOOL_ROLES, Chat, ChatError, Turn, function_of, is_parts, with_function
from .chat_sandbox import ANOTHER_TEMPLATE, Template

_REASONING = ("reasoning_content", "reasoning", "thinking")
_STRUCTURE = ("role", "content", "tool_calls", "tool_call_id", *_REASONING)


class _Parts:
    def __init__(self) -> None:
        self.names: list[tuple[str, bool]] = []  # and whether the chat makes sense without it

    def marked(self, value: Any, name: str, is_optional: bool = False) -> Any:
        if is_parts(value):
            return [{**p, "text": self.marked(p["text"], name, is_optional)} for p in value]
        if isinstance(value, str) and not value.strip():
            return value
        result = enclose(value, "", mark(len(self.names)))
        if result != value:
            self.names.append((name, is_optional))
        return result

    def named(self, item: dict[str, Any], name: str) -> dict[str, Any]:
        if "name" not in function_of(item):
            return item
        return with_function(item, name=self.marked(function_of(item)["name"], name))

    def turn(self, turn: Turn, number: int) -> Turn:
        result = dict(turn)
        if "tool_calls" in turn:
            name = f"a tool call of turn {number}"
            result["tool_calls"] = [self.named(call, name) for call in turn["tool_calls"]]
            result["content"] = self.marked(turn["content"], "the text beside tool calls", True)
        else:
            result["content"] = self.marked(turn["content"], f"turn {number} ({turn['role']})")
        for key in _REASONING:
            if key in turn:
                result[key] = self.marked(turn[key], f'"{key}" in some or all turns', True)
        return result


def _unread_names(template: Template, chat: Chat) -> Iterator[str]:
    for turn in chat.turns:
        for key in turn:
            is_tools_name = key == "name" and turn["role"] in TOOL_ROLES
            if key not in _STRUCTURE and key not in template.words and not is_tools_name:
                yield f'the turns\' "{key[:40]}"'
    yield from (f'"{name[:40]}"' for name in chat.variables if name not in template.words)


def _oddities(chat: Chat, text: str) -> Iterator[str]:
    for turn in chat.turns:
        if is_parts(turn["content"]) and str(turn["content"]) in text:
            raise ChatError("the chat template does not take a turn's content in parts")
        if turn["role"] == "assistant" and isinstance(turn["content"], str):
            thought, closing, _ = turn["content"].partition("</think>")
            if closing and thought.rpartition("<think>")[2].strip() not in text:
                yield "the chat template leaves out the <think> blocks of some or all turns"
        for call in turn.get("tool_calls", ()):
            arguments = function_of(call).get("arguments")
            if isinstance(arguments, str) and json.dumps(arguments, ensure_ascii=False) in text:
                yield (
                    'the chat template puts quotes around "arguments" that are a string; store '
                    "them as an object"
                )


def check_drops(template: Template, chat: Chat, text: str, asks: bool) -> list[str]:
    """Raises ChatError if `text` lacks something that matters. Returns warnings for the rest."""
    parts = _Parts()
    variables = dict(chat.variables)
    if "tools" in variables:
        variables["tools"] = [parts.named(tool, '"tools"') for tool in variables["tools"]]
    if "documents" in variables:
        variables["documents"] = [parts.marked(d, '"documents"') for d in variables["documents"]]
    turns = [parts.turn(turn, number) for number, turn in enumerate(chat.turns, 1)]
    shown = {
        number for number, _ in take_out_marks(template.render(turns, variables, asks=asks))[1]
    }
    dropped = [part for number, part in enumerate(parts.names) if number not in shown]
    for name, is_optional in dropped:
        if not is_optional:
            raise ChatError(
                f"the chat template ({template.origin}) leaves out {name}; take that out of the "
                f"chat, or {ANOTHER_TEMPLATE}"
            )
    names = [name for name, _ in dropped] + list(_unread_names(template, chat))
    return [f"the chat template leaves out {name}" for name in names] + list(_oddities(chat, text))
