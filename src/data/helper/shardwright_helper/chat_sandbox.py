"""Runs a chat template, which is a stranger's program, with what transformers offers it."""

import json
import re
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

import jinja2.ext
from jinja2 import nodes
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .chat_marks import mark
from .chat_records import ChatError, Turn

TIME_LIMIT_S = 10
MEMORY_LIMIT_BYTES = 1 << 30
OUTPUT_LIMIT_CHARACTERS = 64 << 20

GENERATION_START, GENERATION_END = 0, 1
ANOTHER_TEMPLATE = "give another template with --chat-template"


class _OutOfTime(BaseException):
    """No Exception, since Jinja2 passes over those where it folds constants."""


class _Refusal(Exception):
    pass


def _stop(*_: object) -> NoReturn:
    raise _OutOfTime


def limit_memory() -> None:
    with open("/proc/self/statm") as sizes:
        wanted = int(sizes.read().split()[0]) * resource.getpagesize() + MEMORY_LIMIT_BYTES
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY or wanted < soft:
        resource.setrlimit(resource.RLIMIT_AS, (wanted, hard))


@contextmanager
def limits() -> Iterator[None]:
    """For the work on one chat. It counts processor time, so a busy machine changes nothing."""
    signal.signal(signal.SIGPROF, _stop)
    try:
        signal.setitimer(signal.ITIMER_PROF, TIME_LIMIT_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _OutOfTime:
        excess = f"takes more than the limit of {TIME_LIMIT_S} s"
    except MemoryError:
        excess = f"needs more than the limit of {MEMORY_LIMIT_BYTES >> 20} MiB of memory"
    except RecursionError:
        excess = "nests too deeply"
    else:
        return
    raise ChatError(f"the chat template {excess} on this chat; shorten it, or {ANOTHER_TEMPLATE}")


class _Generation(jinja2.ext.Extension):
    """{% generation %}, with which a template says what the assistant writes."""

    tags = {"generation"}  # noqa: RUF012
    is_used = False
    is_shown = False

    def parse(self, parser: Parser) -> nodes.Node:
        self.is_used = True
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_write"), [], [], body, lineno=line)

    def _write(self, caller: Callable[[], str]) -> str:
        text = caller()
        return mark(GENERATION_START) + text + mark(GENERATION_END) if self.is_shown else text


def _refuse(message: object) -> NoReturn:
    raise _Refusal(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Template:
    def __init__(self, source: str, origin: str, tokens: dict[str, str], now: datetime) -> None:
        self.origin = origin
        self.tokens = tokens
        self.words = frozenset(re.findall(r"\w+", source))
        self.has_read_date = False
        self._now = now
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
        )
        # Every host must get the same text.
        del sandbox.filters["random"], sandbox.globals["lipsum"]
        sandbox.filters["tojson"] = _to_json
        sandbox.globals["raise_exception"] = _refuse
        sandbox.globals["strftime_now"] = lambda layout: self._format_date(layout)
        generation = sandbox.extensions[_Generation.identifier]
        assert isinstance(generation, _Generation)
        self._generation = generation
        try:
            self._program = sandbox.from_string(source)
        except (jinja2.TemplateSyntaxError, SyntaxError, ValueError) as error:
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise ChatError(
                f"the chat template ({origin}{line}) is not valid: {error}; {ANOTHER_TEMPLATE}"
            ) from None

    @property
    def marks_generation(self) -> bool:
        return self._generation.is_used

    def _format_date(self, layout: str) -> str:
        self.has_read_date = True
        return self._now.strftime(layout)

    def render(
        self,
        turns: list[Turn],
        variables: dict[str, Any],
        *,
        asks: bool = False,
        shows_generation: bool = False,
    ) -> str:
        """`asks` is transformers' add_generation_prompt."""
        self._generation.is_shown = shows_generation
        given = {"tools": None, "documents": None, **self.tokens, **variables}
        pieces, size = [], 0
        try:
            for piece in self._program.generate(given, messages=turns, add_generation_prompt=asks):
                size += len(piece)
                if size > OUTPUT_LIMIT_CHARACTERS:
                    break
                pieces.append(piece)
            else:
                return "".join(pieces)
            failure = f"writes more than the limit of {OUTPUT_LIMIT_CHARACTERS} characters"
        except (MemoryError, RecursionError):
            raise
        except _Refusal as error:
            failure = f"refuses this chat: {str(error)[:300]}"
        except Exception as error:
            failure = f"fails on this chat: {str(error)[:300] or type(error).__name__}"
        raise ChatError(
            f"the chat template ({self.origin}) {failure.rstrip('.')}; change the chat, or "
            + ANOTHER_TEMPLATE
        )
