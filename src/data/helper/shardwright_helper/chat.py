"""The job that renders chats. chat_template.c has the other side of its messages."""

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from pathlib import Path

from .channel import Channel
from .chat_drops import check_drops
from .chat_files import read_source, read_special_tokens
from .chat_records import Chat, ChatError, read_chat, with_decoded_arguments, with_plain_contents
from .chat_sandbox import ANOTHER_TEMPLATE, Template, limit_memory, limits
from .chat_turns import Span, TurnFinder, generation_spans

# Today's would change the data between hosts and at a resume. Llama 3's templates fall back on it.
TRAINING_DATE = datetime(2024, 7, 26)
MAX_WARNINGS = 20

_COUNT = struct.Struct("=I")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Purpose(IntEnum):
    TRAIN_ON_ASSISTANT = 0
    TRAIN_ON_ALL = 1
    ANSWER = 2


@dataclass
class Rendering:
    text: str = ""
    prompt: str = ""
    spans: list[Span] = field(default_factory=list)  # of characters
    turn_end: str = ""
    warnings: list[str] = field(default_factory=list)
    problem: str = ""


class Renderer:
    def __init__(self, folder: Path | None, path: Path | None) -> None:
        self._folder, self._path = folder, path
        self._templates: dict[tuple[bool, bool], Template] = {}
        self._finders: dict[str, TurnFinder] = {}
        self._warned: set[str] = set()

    def _template(self, chat: Chat, asks: bool) -> Template:
        key = ("tools" in chat.variables, asks)
        if key not in self._templates:
            source, origin = read_source(self._folder, self._path, has_tools=key[0])
            now = datetime.now() if asks else TRAINING_DATE
            self._templates[key] = Template(source, origin, read_special_tokens(self._folder), now)
        return self._templates[key]

    def _finder(self, template: Template, chat: Chat) -> TurnFinder:
        key = f"{id(template)} {chat.variables}"
        if key not in self._finders:
            if len(self._finders) >= 8:
                self._finders.clear()
            self._finders[key] = TurnFinder(template, chat.variables)
        return self._finders[key]

    def _find_loss(self, template: Template, chat: Chat, result: Rendering) -> None:
        text = result.text
        if all(turn["role"] != "assistant" for turn in chat.turns[chat.prompt_count :]):
            part = "chat" if chat.prompt_count is None else "completion"
            raise ChatError(
                f"the {part} has no assistant's turn to learn from; remove it, or use "
                "--train-on all"
            )
        if chat.prompt_count is not None:
            prompt = template.render(chat.turns[: chat.prompt_count], chat.variables, asks=True)
            result.prompt, result.spans = prompt, [(0, len(text))]
            if not text.startswith(prompt):
                result.warnings.append(
                    "the chat template writes a prompt differently once its completion follows, "
                    "so the loss starts where the two differ"
                )
            return
        finder = self._finder(template, chat)
        if template.marks_generation:
            result.spans = generation_spans(template, chat.turns, chat.variables, text)
        else:
            result.spans = finder.find(chat.turns, text)
        if not result.spans:
            raise ChatError(
                "the assistant's turns come out empty, or the chat template marks none of them; "
                f"remove the chat, or {ANOTHER_TEMPLATE}"
            )
        if chat.turns[-1]["role"] == "assistant" and "tool_calls" not in chat.turns[-1]:
            ending = finder.ending(None)
            stop = ending.stop.strip() if ending else None
            if stop is not None and not (stop and any(stop in text[a:b] for a, b in result.spans)):
                result.warnings.append(
                    "the chat template gives the loss no end-of-turn token, so the model may not "
                    "learn to stop"
                )

    def _turn_end(self, template: Template, chat: Chat) -> str:
        finder = self._finder(template, chat)
        last, inner = finder.ending(None), finder.ending("user")
        if last and last.stop.strip():
            return last.stop
        return (
            (inner.stop if inner.stop.strip() else inner.stop + inner.rest).rstrip()
            if inner
            else ""
        )

    def _render(self, chat: Chat, purpose: Purpose) -> Rendering:
        asks = purpose == Purpose.ANSWER
        template = self._template(chat, asks)
        chat, result = _render_in_a_form_it_takes(template, chat, asks)
        if asks:
            result.turn_end = self._turn_end(template, chat)
        elif purpose == Purpose.TRAIN_ON_ALL:
            result.spans = [(0, len(result.text))]
        else:
            self._find_loss(template, chat, result)
        if not result.text:
            raise ChatError(f"the chat comes out empty; remove it, or {ANOTHER_TEMPLATE}")
        if template.has_read_date and not asks:
            result.warnings.append(
                f"the chat template asks for the date, and is given {TRAINING_DATE:%d %B %Y}, so "
                "that the data is the same on every day"
            )
        if "eos_token" in template.words and "eos_token" not in template.tokens | chat.variables:
            result.warnings.append(
                "the chat template uses eos_token, which tokenizer_config.json does not name, so "
                "it is left out"
            )
        if _SURROGATE.search(result.text):
            result.warnings.append("halves of surrogate pairs are replaced by U+FFFD")
        return result

    def render(self, record: bytes, purpose: Purpose) -> Rendering:
        try:
            with limits():
                result = self._render(read_chat(record), purpose)
        except ChatError as error:
            return Rendering(problem=" ".join(str(error).split()))
        news = [
            warning for warning in dict.fromkeys(result.warnings) if warning not in self._warned
        ]
        result.warnings = news[: MAX_WARNINGS - len(self._warned)]
        self._warned.update(result.warnings)
        return result


def _forms(chat: Chat) -> Iterator[Chat]:
    yield chat
    if (plain := with_plain_contents(chat)) != chat:
        yield plain
    if (decoded := with_decoded_arguments(plain)) != plain:
        yield decoded


def _render_in_a_form_it_takes(
    template: Template, chat: Chat, asks: bool
) -> tuple[Chat, Rendering]:
    for form in _forms(chat):
        try:
            text = template.render(form.turns, form.variables, asks=asks)
            return form, Rendering(text, warnings=check_drops(template, form, text, asks))
        except ChatError as error:
            failure = error
    raise failure


def _encode(text: str) -> bytes:
    return _SURROGATE.sub("\ufffd", text).encode()


def _pack(result: Rendering) -> bytes:
    places, character, byte = [], 0, 0
    for place in (place for span in result.spans for place in span):
        byte += len(_encode(result.text[character:place]))
        character = place
        places.append(byte)
    warning = "; also, ".join(result.warnings)
    texts = [
        _encode(t) for t in (result.problem, warning, result.text, result.prompt, result.turn_end)
    ]
    counts = [len(result.spans), *map(len, texts), *places]
    return struct.pack(f"={len(counts)}I", *counts) + b"\0".join(texts)


def _records(batch: bytes) -> Iterator[bytes]:
    at = _COUNT.size
    while at < len(batch):
        (size,) = _COUNT.unpack_from(batch, at)
        at += _COUNT.size + size
        yield batch[at - size : at]


def run(channel: Channel) -> None:
    folder, path = (Path(os.fsdecode(p)) if p else None for p in channel.receive().split(b"\0"))
    renderer = Renderer(folder, path)
    limit_memory()
    for batch in channel:
        purpose = Purpose(*_COUNT.unpack_from(batch))
        for record in _records(batch):
            result = renderer.render(record, purpose)
            channel.send(_pack(result))
            if result.problem:
                break
