"""The helper's chat job, in this process: stored forms, faults, and hostile templates."""

import copy
import json
import random
import sys

import pytest

from support import chats, command
from support.chats import turns

sys.path.insert(0, str(command.ROOT / "src/data/helper"))
from shardwright_helper import chat, chat_sandbox

HELLO = turns("Hi", "Hello")
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
CALLING = [
    *turns("Sum?"),
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": "1"},
    {"role": "assistant", "content": "One"},
]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"a": {"type": "int"}}}}]


@pytest.fixture
def renderer(tmp_path):
    def make(source="qwen3", **files):
        config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>"}
        if source:
            config["chat_template"] = (
                chats.template(source) if source in chats.TEMPLATES else source
            )
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | files))
        made = chat.Renderer(tmp_path, None)
        return lambda record, purpose=0: made.render(
            json.dumps(record).encode(), chat.Purpose(purpose)
        )

    return make


def learned(result):
    assert not result.problem
    return [result.text[start:end] for start, end in result.spans]


def padded(turn):
    """As Arrow gives it where other rows have other keys."""
    calls = [
        {**call, "id": None, "function": {"name": "add", "arguments": {"a": 1, "b": None}}}
        for call in turn.get("tool_calls", [])
    ]
    return {"content": None, "name": None, **turn, "tool_calls": calls or None}


def sharegpt(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


@pytest.mark.parametrize(
    ("stored", "plain"),
    [
        ({"messages": json.dumps(HELLO)}, {"messages": HELLO}),
        ({"messages": repr(HELLO), "tools": "", "system": None}, {"messages": HELLO}),
        (
            {"messages": turns([{"type": "text", "text": t, "url": None} for t in "Hi"], "Hello")},
            {"messages": HELLO},
        ),
        (
            {"conversations": sharegpt(("human", "Hi"), ("gpt", "Hello")), "system": "S"},
            {"messages": turns("Hi", "Hello", system="S")},
        ),
        (
            {"instruction": "Do", "input": "it", "output": 7, "history": [["Hi", "Hello"]]},
            {"messages": turns("Hi", "Hello", "Do\n\nit", "7")},
        ),
        ({"instruction": "Hi", "input": "", "output": "Hello"}, {"messages": HELLO}),
        (
            {"messages": [padded(turn) for turn in CALLING], "tools": json.dumps(TOOLS)},
            {"messages": CALLING, "tools": TOOLS},
        ),
        (
            {
                "conversations": sharegpt(
                    ("human", "Sum?"),
                    ("function_call", json.dumps(CALL["function"])),
                    ("observation", "1"),
                    ("gpt", "One"),
                )
            },
            {"messages": CALLING},
        ),
    ],
)
def test_stored_forms_of_a_chat_render_alike(renderer, stored, plain):
    render = renderer()
    result = render(stored)
    assert learned(result)
    assert result == render(plain)


def test_a_null_argument_stays_where_nulls_are_no_padding(renderer):
    assert '"b": null' in renderer()({"messages": [*turns("Hi"), padded(CALLING[1])]}).text


def test_parts_are_joined_for_a_template_that_would_print_the_list(renderer):
    parts = turns("Hi", [{"type": "text", "text": "Hello"}])
    assert learned(renderer("llama3")({"messages": parts})) == ["Hello<|eot|>"]


def test_answers_in_a_row_and_a_greeting_are_each_found(renderer):
    greeting = [{"role": "assistant", "content": "Yes?"}]
    result = renderer("chatml")({"messages": greeting + HELLO + greeting})
    assert learned(result) == ["Yes?<|im_end|>", "Hello<|im_end|>", "Yes?<|im_end|>"]


def test_a_header_is_not_learned_where_the_template_cannot_ask_for_an_answer(renderer):
    source = "{% for m in messages %}<|head|>{{ m.role }}: {{ m.content }}<|eot|>{% endfor %}"
    assert learned(renderer(source)({"messages": HELLO})) == [" Hello<|eot|>"]


def test_a_long_chat_takes_no_more_renderings_than_a_short_one(renderer, monkeypatch):
    sizes, render = [], chat_sandbox.Template.render

    def counted(self, turns, *rest, **named):
        sizes.append(len(turns))
        return render(self, turns, *rest, **named)

    monkeypatch.setattr(chat_sandbox.Template, "render", counted)
    assert len(learned(renderer()({"messages": HELLO * 500}))) == 500
    assert sum(sizes) < 4 * 1000


@pytest.mark.parametrize(
    ("style", "record", "words"),
    [
        ("chatml", {"messages": []}, "has no turns"),
        ("chatml", {"messages": "[{"}, "not valid JSON"),
        ("chatml", {"messages": [*HELLO, "Bye"]}, "item 3"),
        ("chatml", {"messages": [{"content": "Hi"}]}, 'no "role"'),
        ("chatml", {"messages": turns("Hi", None)}, 'turn 2 of "messages" has no "content"'),
        ("chatml", {"messages": turns("Hi", 7)}, "must be a string, not 7"),
        ("chatml", {"messages": turns([{"type": "image"}], "A cat")}, '"image"'),
        ("chatml", {"conversations": sharegpt(("narrator", "Hi"))}, 'unknown role "narrator"'),
        ("chatml", {"messages": turns("Hi")}, "no assistant's turn"),
        ("chatml", {"prompt": HELLO, "completion": turns("Hi")}, "completion has no assistant's"),
        ("chatml", {"messages": [HELLO[0], HELLO[1] | {"weight": 0}]}, '"weight": 0'),
        ("chatml", {"messages": turns("Hi", "Ho", system="A"), "system": "B"}, "differs"),
        ("chatml", {"messages": HELLO, "tools": TOOLS}, 'leaves out "tools"'),
        ("chatml", {"messages": HELLO, "documents": [{"text": "A"}]}, 'leaves out "documents"'),
        ("chatml", {"messages": CALLING}, "leaves out a tool call of turn 2"),
        ("gemma", {"messages": HELLO + turns("A", "B", system="S")}, "leaves out turn 3 (system)"),
        ("", {"messages": HELLO}, "no chat template"),
        ("{% for %}", {"messages": HELLO}, "line 1) is not valid"),
        ("{{ raise_exception('Roles!') }}", {"messages": HELLO}, "refuses this chat: Roles!"),
        ("{{ 1 / 0 }}", {"messages": HELLO}, "division by zero"),
        ("{{ messages.append(1) }}", {"messages": HELLO}, "unsafe"),
        ("{{ raise_exception.__globals__.json }}", {"messages": HELLO}, "unsafe"),
        ("{% include 'config.json' %}", {"messages": HELLO}, "no loader"),
        ("{{ messages | random }}", {"messages": HELLO}, "random"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", {"messages": HELLO}, "too deeply"),
        (
            "{% for i in range(99) %}{{ 'a' * (1000000 + i) }}{% endfor %}",
            {"messages": HELLO},
            "more than the limit of 67108864 characters",
        ),
    ],
)
def test_a_fault_is_named(renderer, style, record, words):
    assert words in renderer(style)(record).problem


def test_a_template_that_never_ends_is_stopped(renderer, monkeypatch):
    monkeypatch.setattr(chat_sandbox, "TIME_LIMIT_S", 0.1)
    source = "{% for i in range(99999) %}" * 3 + "{% endfor %}" * 3
    assert "more than the limit of 0.1 s" in renderer(source)({"messages": HELLO}).problem


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages %}{{ m.content | length }}:{{ m.content }}</s>{% endfor %}",
        "{% for m in messages | reverse %}{{ m.role }}:{{ m.content }}</s>{% endfor %}",
        "{% for m in messages | sort(attribute='role') %}{{ m.content }}</s>{% endfor %}",
    ],
)
def test_turns_that_cannot_be_found_for_sure_are_not_guessed(renderer, source):
    render, record = renderer(source), {"messages": turns("One", "Two.", "Three", "Four.")}
    assert "--train-on all" in render(record).problem
    whole = render(record, chat.Purpose.TRAIN_ON_ALL)
    assert learned(whole) == [whole.text]


@pytest.mark.parametrize(
    ("style", "record", "words"),
    [
        ("chatml", {"messages": [HELLO[0] | {"name": "Al"}, HELLO[1]]}, 'turns\' "name"'),
        ("chatml", {"messages": [HELLO[0], HELLO[1] | {"thinking": "Hm"}]}, '"thinking"'),
        ("chatml", {"messages": HELLO, "chat_template_kwargs": {"mood": 1}}, '"mood"'),
        ("qwen3", {"messages": turns("A", "<think>Hm</think>B", "C", "D")}, "<think> blocks"),
        ("no-tokens", {"messages": HELLO}, "no end-of-turn token"),
        ("{{ strftime_now('%Y') }}" + chats.template("chatml"), {"messages": HELLO}, "July 2024"),
    ],
)
def test_what_is_harmless_is_named_once(renderer, style, record, words):
    render = renderer(style)
    (warning,) = render(record).warnings
    assert words in warning
    assert render(record).warnings == []


def test_templates_are_chosen_as_in_transformers(renderer, tmp_path):
    def names():
        records = [{"messages": HELLO}, {"messages": HELLO, "tools": TOOLS}]
        return [render(record, 1).text.partition(":")[0] for record in records]

    def named(name):
        return name + ":{{ messages }}{{ tools }}"

    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": named("json")}))
    render = renderer("")
    assert names() == ["json", "json"]
    listed = [{"name": name, "template": named(name)} for name in ("tool_use", "default")]
    render = renderer("", chat_template=listed)
    assert names() == ["default", "tool_use"]
    (tmp_path / "chat_template.jinja").write_text(named("file"))
    render = renderer("", chat_template=listed)
    assert names() == ["file", "file"]
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text(named("folder"))
    render = renderer("", chat_template=listed)
    assert names() == ["file", "folder"]


def test_any_damage_to_a_record_gives_a_rendering_or_a_message(renderer):
    seeds = [
        {"messages": CALLING, "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}},
        {"prompt": turns([{"type": "text", "text": "Hi"}]), "completion": HELLO[1:], "system": "S"},
        {"conversations": sharegpt(("human", "Hi"), ("function_call", '{"name": "f"}'))},
        {"instruction": "Do", "input": "it", "output": "Done", "history": [["a", "b"]]},
    ]
    values = [None, True, 1.5, "", " ", "[{", "\ud800", "tool", [], [[]], [1], {}, {"name": 1}]
    rng, render, outcomes = random.Random(0), renderer(), set()
    for _ in range(1500):
        record = copy.deepcopy(rng.choice(seeds))
        value = record
        while value and isinstance(value, dict | list) and (value is record or rng.random() < 0.8):
            holder = value
            key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
            value = holder[key]
        holder[key] = rng.choice(values)
        result = render(record, rng.randrange(3))
        assert bool(result.problem) != bool(result.text), record
        assert chat._pack(result)
        outcomes.add(bool(result.problem))
    assert outcomes == {False, True}
