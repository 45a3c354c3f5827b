"""Turns the forms in which chats are stored into the one that templates take."""

import ast
import json
from dataclasses import dataclass, field, replace
from typing import Any

Turn = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool", "ipython", "function")
TOOL_ROLES = ("tool", "ipython", "function")
_TURN_LISTS = ("messages", "conversations", "conversation", "chat")
_SHAREGPT_ROLES = {
    "human": "user",
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function_response"], "tool"),
}
_LOSS_SWITCHES = ("weight", "loss", "train")
_OUR_VARIABLES = ("messages", "add_generation_prompt", "continue_final_message", "chat_template")


class ChatError(Exception):
    """What is wrong with one record."""


@dataclass(frozen=True)
class Chat:
    turns: list[Turn]
    variables: dict[str, Any] = field(default_factory=dict)  # the template's others, such as tools
    prompt_count: int | None = None  # of the turns, where the rest is their completion


def quote(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 40 else text[:37] + "..."


def _decode(value: Any, what: str) -> Any:
    """A table's cell holds JSON, or what Python prints, as pandas writes it."""
    if not isinstance(value, str):
        return value
    if not value.strip():
        return None
    try:
        return json.loads(value)
    except ValueError as error:
        try:
            # NumPy prints an array's items with a line break in place of the comma.
            return json.loads(json.dumps(ast.literal_eval(value.strip().replace("}\n {", "}, {"))))
        except (ValueError, SyntaxError, TypeError):
            raise ChatError(f"{what} is a string, and not valid JSON: {error}") from None


def _without_nulls(value: Any, kept: tuple[str, ...] = ()) -> Any:
    if isinstance(value, list):
        return [_without_nulls(item, kept) for item in value]
    if not isinstance(value, dict):
        return value
    return {k: _without_nulls(v, kept) for k, v in value.items() if v is not None or k in kept}


def _objects(value: Any, what: str) -> list[dict[str, Any]]:
    value = _decode(value, what)
    if value is None:
        return []
    if not isinstance(value, list):
        raise ChatError(f"{what} must be a list of objects, not {quote(value)}")
    items = [_decode(item, f"item {i} of {what}") for i, item in enumerate(value, 1)]
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise ChatError(f"item {number} of {what} must be an object, not {quote(item)}")
    return items


def function_of(item: dict[str, Any]) -> dict[str, Any]:
    """The part of a tool, or of a call, that has its name."""
    inner = item.get("function")
    return inner if isinstance(inner, dict) else item


def with_function(item: dict[str, Any], **changes: Any) -> dict[str, Any]:
    changed = {**function_of(item), **changes}
    return changed if function_of(item) is item else {**item, "function": changed}


def is_parts(content: Any) -> bool:
    return (
        isinstance(content, list)
        and bool(content)
        and all(isinstance(part, dict) and part.get("type") == "text" for part in content)
        and all(isinstance(part.get("text"), str) for part in content)
    )


def _read_content(turn: Turn, what: str) -> Any:
    content = turn.get("content")
    if content is None and "tool_calls" not in turn:
        raise ChatError(f'{what} has no "content"')
    if content is None or isinstance(content, str):
        return content or ""
    if is_parts(content):
        return _without_nulls(content)
    if turn["role"] in TOOL_ROLES:
        return content if content and isinstance(content, dict | list) else json.dumps(content)
    if not isinstance(content, list):
        raise ChatError(f'the "content" of {what} must be a string, not {quote(content)}')
    for part in content:
        if not is_parts([part]):
            raise ChatError(
                f"{what} has the part {quote(_without_nulls(part))}; only parts like "
                '{"type": "text", "text": "..."} can be used'
            )
    return ""


def _read_calls(value: Any, what: str, is_padded: bool) -> list[dict[str, Any]]:
    value = _decode(value, f"the tool calls of {what}")
    calls = _objects([value] if isinstance(value, dict) else value, f"the tool calls of {what}")
    for index, call in enumerate(calls):
        function = function_of(call)
        if not isinstance(function.get("name"), str):
            raise ChatError(f'a tool call of {what} has no "name"')
        calls[index] = _without_nulls(call)
        if not is_padded and function.get("arguments") is not None:
            calls[index] = with_function(calls[index], arguments=function["arguments"])
    return calls


def _from_sharegpt(turn: Turn, what: str) -> Turn:
    speaker = turn.pop("from")
    turn["role"] = _SHAREGPT_ROLES.get(speaker, speaker) if isinstance(speaker, str) else speaker
    if "value" in turn and speaker == "function_call":
        calls = _read_calls(turn.pop("value"), what, is_padded=False)
        turn["tool_calls"] = [{"type": "function", "function": function_of(c)} for c in calls]
    elif "value" in turn:
        turn["content"] = turn.pop("value")
    return turn


def _read_turn(stored: Turn, what: str, is_padded: bool) -> Turn:
    turn = {key: value for key, value in stored.items() if value is not None}
    if "role" not in turn and "from" in turn:
        turn = _from_sharegpt(turn, what)
    if "role" not in turn:
        raise ChatError(f'{what} has no "role"')
    if turn["role"] not in ROLES:
        raise ChatError(
            f"{what} has the unknown role {quote(turn['role'])}; "
            "use system, user, assistant or tool"
        )
    if "function_call" in turn and not turn.get("tool_calls"):
        turn["tool_calls"] = [{"type": "function", "function": turn.pop("function_call")}]
    if calls := _read_calls(turn.pop("tool_calls", None), what, is_padded):
        if turn["role"] != "assistant":
            raise ChatError(f"{what} has tool calls, but is not the assistant's")
        turn["tool_calls"] = calls
    for switch in _LOSS_SWITCHES:
        if (value := turn.pop(switch, 1)) != 1 and turn["role"] == "assistant":
            raise ChatError(
                f'{what} has "{switch}": {quote(value)}, and turns cannot be weighted; put '
                'those that are not to be learned in "prompt", and the rest in "completion"'
            )
    return {**turn, "content": _read_content(turn, what)}


def _read_turns(record: dict[str, Any], key: str) -> list[Turn]:
    turns = _objects(record[key], f'"{key}"')
    if not turns:
        raise ChatError(f'"{key}" has no turns')
    # Arrow gives each object every key of its column, with null for those that it lacked.
    is_padded = any(
        turn.get("role") != "assistant" and turn.get("tool_calls", 0) is None for turn in turns
    )
    return [_read_turn(t, f'turn {i} of "{key}"', is_padded) for i, t in enumerate(turns, 1)]


def _text(value: Any, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ChatError(f"{what} must be a string, not {quote(value)}")
    return str(value)


def _exchange(question: str, answer: str) -> list[Turn]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _read_alpaca(record: dict[str, Any]) -> list[Turn]:
    if "output" not in record:
        raise ChatError('there is an "instruction" but no "output"')
    history = _decode(record.get("history"), '"history"') or []
    if not isinstance(history, list) or any(
        not isinstance(pair, list) or len(pair) != 2 for pair in history
    ):
        raise ChatError('"history" must be a list of [question, answer] pairs')
    turns = [t for pair in history for t in _exchange(*(_text(x, '"history"') for x in pair))]
    halves = [_text(record.get(key, ""), f'"{key}"') for key in ("instruction", "input")]
    return turns + _exchange("\n\n".join(filter(None, halves)), _text(record["output"], '"output"'))


def _read_half(record: dict[str, Any], key: str, role: str) -> list[Turn]:
    value = record[key]
    if isinstance(value, str) and not "".join(value[:80].split()).startswith("[{"):
        return [{"role": role, "content": value}]
    return _read_turns(record, key)


def _read_dialogue(record: dict[str, Any]) -> Chat:
    lists = [key for key in _TURN_LISTS if key in record]
    if lists:
        return Chat(_read_turns(record, lists[0]))
    if "prompt" in record and "completion" in record:
        prompt = _read_half(record, "prompt", "user")
        return Chat(prompt + _read_half(record, "completion", "assistant"), {}, len(prompt))
    if "instruction" in record:
        return Chat(_read_alpaca(record))
    raise ChatError(
        'there is no chat; it takes "messages", "conversations", "prompt" with "completion", or '
        '"instruction" with "output"'
    )


def _with_system(chat: Chat, system: str) -> Chat:
    turn = {"role": "system", "content": system}
    if not system or chat.turns[0] == turn:
        return chat
    if chat.turns[0]["role"] == "system":
        raise ChatError('"system" differs from the chat\'s own system turn; keep one of them')
    prompt_count = None if chat.prompt_count is None else chat.prompt_count + 1
    return Chat([turn, *chat.turns], chat.variables, prompt_count)


def _read_variables(record: dict[str, Any]) -> dict[str, Any]:
    given = _decode(record.get("chat_template_kwargs"), '"chat_template_kwargs"') or {}
    if not isinstance(given, dict):
        raise ChatError(f'"chat_template_kwargs" must be an object, not {quote(given)}')
    variables = {name: value for name, value in given.items() if value is not None}
    for name in _OUR_VARIABLES:
        if name in variables:
            raise ChatError(f'"chat_template_kwargs" may not set "{name}"')
    for name in ("tools", "documents"):
        if items := _objects(variables.pop(name, record.get(name)), f'"{name}"'):
            variables[name] = _without_nulls(items, kept=("default", "const"))
    return variables


def read_chat(text: bytes) -> Chat:
    try:
        stored = json.loads(text.decode())
    except ValueError as error:
        raise ChatError(f"the chat is not valid JSON in UTF-8: {error}") from None
    if not isinstance(stored, dict):
        raise ChatError(f"a chat must be an object, not {quote(stored)}")
    record = {key: value for key, value in stored.items() if value is not None}
    chat = replace(_read_dialogue(record), variables=_read_variables(record))
    return _with_system(chat, _text(record.get("system", ""), '"system"'))


def _plain_turn(turn: Turn) -> Turn:
    content = turn["content"]
    if is_parts(content):
        content = "".join(part["text"] for part in content)
    elif not isinstance(content, str):
        content = json.dumps(content, ensure_ascii=False)
    return {**turn, "content": content}


def with_plain_contents(chat: Chat) -> Chat:
    """For a template that takes only strings."""
    return replace(chat, turns=[_plain_turn(turn) for turn in chat.turns])


def with_decoded_arguments(chat: Chat) -> Chat:
    """For a template that takes the arguments of a call only as an object."""

    def decode(call: dict[str, Any]) -> dict[str, Any]:
        arguments = _decode(function_of(call).get("arguments"), '"arguments"')
        return with_function(call, arguments=arguments or {})

    turns = [
        {**t, "tool_calls": [decode(call) for call in t["tool_calls"]]} if "tool_calls" in t else t
        for t in chat.turns
    ]
    return replace(chat, turns=turns)
