"""Finds the assistant's turns in a rendered chat.

Nothing is searched for in what people wrote. The other turns are marked, and if the template then
gives the same text with marks in it, the assistant's turns are in the gaps between them. A gap
starts with what the template writes to ask for an answer, and ends with an end of turn and the next
header. Both are learned from short chats and kept, so the time grows as the chat's length does.
"""

import json
import re
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

from .chat_marks import enclose, mark, take_out_marks
from .chat_records import TOOL_ROLES, ChatError, Turn
from .chat_sandbox import GENERATION_END, GENERATION_START, Template

Span = tuple[int, int]

# How end-of-turn tokens are spelled. They needn't be in the vocabulary.
_TOKEN = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_PROBE, _AFTER_PROBE = 99_999_998, 99_999_999
_CALL_ID = "abcdefghi"  # some templates insist on nine characters


def _unsure(reason: str) -> ChatError:
    return ChatError(
        f"the assistant's turns cannot be found for sure, since {reason}; use --train-on all, or "
        "give a template with {% generation %} marks with --chat-template"
    )


def _shared_start(texts: list[str]) -> str:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))
    return "".join(column[0] for column in columns)


def generation_spans(
    template: Template, turns: list[Turn], variables: dict[str, Any], text: str
) -> list[Span]:
    bare, marks = take_out_marks(template.render(turns, variables, shows_generation=True))
    if bare != text:
        raise _unsure("the chat template changes text after it has marked it")
    spans, depth, start = [], 0, 0
    for number, place in marks:
        if number == GENERATION_START and depth == 0:
            start = place
        depth += 1 if number == GENERATION_START else -1
        if number == GENERATION_END and depth == 0 and place > start:
            spans.append((start, place))
    return spans


@dataclass(frozen=True)
class Ending:
    """What follows the assistant's own words, up to those of the next turn."""

    stop: str  # through the end-of-turn token
    rest: str


class TurnFinder:
    """For one template and one set of its variables."""

    def __init__(self, template: Template, variables: dict[str, Any]) -> None:
        self._template = template
        self._variables = variables
        eos = template.tokens.get("eos_token")
        self._token = re.compile(f"{re.escape(eos)}|{_TOKEN}" if eos else _TOKEN)
        self._headers: dict[str | None, list[str]] = {}
        self._endings: dict[tuple[str | None, bool], Ending | None] = {}

    def _after(self, number: int | None, turns: list[Turn], asks: bool = False) -> str | None:
        """What is written from the last such mark, or the start, up to the next mark."""
        try:
            text, marks = take_out_marks(self._template.render(turns, self._variables, asks=asks))
        except ChatError:
            return None
        marks = [(-1, 0), *marks, (-1, len(text))]
        at = [0] if number is None else [i for i, m in enumerate(marks) if m[0] == number]
        return text[marks[at[-1]][1] : marks[at[-1] + 1][1]] if at else None

    def _tail(self, next_role: str | None, has_calls: bool) -> str | None:
        question = {"role": "user", "content": mark(_AFTER_PROBE)}
        answer: Turn = {"role": "assistant", "content": "" if has_calls else mark(_PROBE)}
        if has_calls:
            function = {"name": "f", "arguments": {"a": mark(_PROBE)}}
            answer["tool_calls"] = [{"id": _CALL_ID, "type": "function", "function": function}]
        turns = [question, answer]
        if next_role in TOOL_ROLES:
            turns.append({**question, "role": next_role, "name": "f", "tool_call_id": _CALL_ID})
        elif next_role:
            turns.append({**question, "role": next_role})
        if next_role not in (None, "user", *TOOL_ROLES):
            turns.append(question)
        return self._after(_PROBE, turns)

    def _opening_token(self) -> str:
        start = self._after(None, [{"role": "user", "content": mark(_PROBE)}]) or ""
        found = self._token.search(start.removeprefix(self._template.tokens.get("bos_token", "")))
        return found[0] if found else ""

    def _learn_ending(self, next_role: str | None, has_calls: bool) -> Ending | None:
        """A turn's closing is what it has both at the chat's end and before another turn."""
        last = self._tail(None, has_calls)
        inner = self._tail(next_role or ("tool" if has_calls else "user"), has_calls)
        tail = inner if next_role else last
        if tail is None:
            return None
        plain = self.ending(next_role and "user") if has_calls else None
        if plain and self._token.fullmatch(plain.stop) and tail.count(plain.stop) == 1:
            return Ending(plain.stop, tail.partition(plain.stop)[2])
        shared = _shared_start([text for text in (last, inner) if text is not None])
        tokens = [token for token in self._token.finditer(tail) if token.end() <= len(shared)]
        if len(tokens) > 1 and tokens[-1][0] == self._opening_token():
            tokens.pop()  # of a header that the template writes unasked
        following = self._token.search(tail, tokens[-1].end() if tokens else 0)
        if following and not (tokens and self._tail(None, False)):
            # Such a token ends only the last turn, or is the next one's header and ends this too.
            between = tail[tokens[-1].end() if tokens else 0 : following.start()]
            if not between or (not next_role and not between.strip()):
                tokens.append(following)
        if tokens:
            return Ending(tokens[-1][0], tail[tokens[-1].end() :])
        stop = shared.rstrip() or shared
        return Ending("" if has_calls else stop, tail[len(stop) :])

    def ending(self, next_role: str | None, has_calls: bool = False) -> Ending | None:
        key = (next_role, has_calls)
        if key not in self._endings:
            self._endings[key] = self._learn_ending(*key)
        return self._endings[key]

    def _learn_headers(self, before: list[Turn]) -> list[str]:
        """What may stand between the words of the last of `before` and the assistant's."""
        number = 2 * len(before) - 1 if before else None
        answer = {"role": "assistant", "content": mark(_PROBE)}
        told = self._after(number, [*before, answer, {"role": "user", "content": "x"}])
        asked = self._after(number, before, asks=True) if before else None
        headers = [] if told is None else [told.rstrip(" ")]  # a space goes with the next word
        if asked is None or (headers and asked == self._after(number, before)):
            return headers
        # Only an answer that is asked for may start with an open <think>, or the like.
        shared = _shared_start([asked, *headers])
        return [asked, *headers] + ([shared] if shared.strip() else [])

    def _start(self, marked: list[Turn], index: int, gap: str) -> int:
        role = marked[index - 1]["role"] if index else None
        for is_fresh in (False, True):
            if is_fresh:
                self._headers[role] = self._learn_headers(marked[:index])
            for header in self._headers.get(role, ()):
                if gap.startswith(header):
                    return len(header)
        raise _unsure(f"turn {index + 1} does not start as the chat template starts an answer")

    def _end(self, turn: Turn, next_role: str | None, body: str) -> int | None:
        """Of a turn that has `body` to itself, but for the next turn's header."""
        endings = [self.ending(next_role, True)] if "tool_calls" in turn else []
        known = [ending for ending in (*endings, self.ending(next_role)) if ending]
        for ending in known:
            if body.endswith(ending.stop + ending.rest):
                return len(body) - len(ending.rest)
        # The header has more in it, such as a tool's name.
        own = json.dumps(turn, ensure_ascii=False)
        for stop in (ending.stop for ending in known):
            if self._token.fullmatch(stop) and body.count(stop) == own.count(stop) + 1:
                return body.rindex(stop) + len(stop)
        return None

    def _split(self, turns: list[Turn], run: list[int], gap: str, start: int) -> list[Span]:
        spans = []
        for index in run:
            turn = turns[index]
            if index == run[-1]:
                next_role = turns[index + 1]["role"] if index + 1 < len(turns) else None
                size, skipped = self._end(turn, next_role, gap[start:]), 0
            else:
                ending = self.ending("assistant", "tool_calls" in turn)
                if ending and not (ending.stop + ending.rest).strip():
                    continue  # the template joins the two
                size, skipped = None, len(ending.rest) if ending else 0
                if ending and not _quotes(turn, seam := ending.stop + ending.rest):
                    place = gap.find(seam, start)
                    size = place + len(ending.stop) - start if place >= 0 else None
            if size is None or not _shows(turn, gap[start : start + size]):
                raise _unsure(f"turn {index + 1} does not end as the chat template ends an answer")
            spans.append((start, start + size))
            start += size + skipped
        return spans

    def find(self, turns: list[Turn], text: str) -> list[Span]:
        marked = [_mark_other(turns, index) for index in range(len(turns))]
        bare, marks = take_out_marks(self._template.render(marked, self._variables))
        if bare != text:
            raise _unsure("what the chat template writes depends on the words of the other turns")
        places = [0, *(place for _, place in marks), len(text)]
        last_of = {number: at for at, (number, _) in enumerate(marks, 1)} | {-1: 0}
        spans: list[Span] = []
        for is_answer, group in groupby(
            range(len(turns)), lambda i: turns[i]["role"] == "assistant"
        ):
            if not is_answer:
                continue
            run = list(group)
            at = last_of.get(2 * run[0] - 1)
            if at is None or (spans and places[at] < spans[-1][1]):
                raise _unsure(f"the chat template moves turn {run[0]}")
            gap = text[places[at] : places[at + 1]]
            found = self._split(turns, run, gap, self._start(marked, run[0], gap))
            spans += [(places[at] + start, places[at] + end) for start, end in found if end > start]
        return spans


def _mark_other(turns: list[Turn], index: int) -> Turn:
    turn = turns[index]
    precedes_answer = index + 1 < len(turns) and turns[index + 1]["role"] == "assistant"
    # Templates ask whether a system turn is empty.
    is_unneeded = turn["role"] == "system" and not turn["content"] and not precedes_answer
    if turn["role"] == "assistant" or is_unneeded:
        return turn
    return {**turn, "content": enclose(turn["content"], mark(2 * index), mark(2 * index + 1))}


def _quotes(turn: Turn, text: str) -> bool:
    return json.dumps(text)[1:-1] in json.dumps(turn)


def _shows(turn: Turn, body: str) -> bool:
    """Whether the turn's last word is there, which guards against a gap that holds another."""
    content = turn["content"]
    if "tool_calls" in turn:
        return True
    words = (content if isinstance(content, str) else content[-1]["text"]).rsplit(None, 1)
    return not words or not words[-1].isalnum() or words[-1].lower() in body.lower()
