"""Writes a C program that holds the headers it is compiled with to a release's. The compiler
compares the two, so no size or offset is recorded, and the result holds on any processor."""

import re

OPENING = """
#include <shardwright/shardwright.h>
#include <stdio.h>
#include <string.h>

#define EXPECT(condition, change) if (!(condition)) puts(change);
#define FIELD(type, name) (((type *)0)->name)
"""


def _text(include):
    text = "\n".join(path.read_text() for path in sorted(include.glob("shardwright/*.h")))
    return re.sub(r"/\*.*?\*/|//[^\n]*|\\\n", " ", text, flags=re.S)


def _bodies(text, keyword):
    found = re.findall(rf"typedef {keyword} \w* ?\{{(.*?)\}} (\w+);", text, re.S)
    assert len(found) == len(re.findall(rf"\b{keyword} \w* ?\{{", text)), f"an unusual {keyword}"
    return {name: body for body, name in found}


def _fields(body):
    body = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body, flags=re.S)  # pointers to functions
    return re.findall(r"(\w+)\s*[,;]", re.sub(r"\[.*?\]", "", body))


def _redeclarations(text):
    """C lets a function or a typedef be declared again, but only with the same type."""
    functions = re.findall(r"^SW_API ([^;]*?(\w+)\([^;]*;)", text, re.M)
    callbacks = re.findall(r"^(typedef [^;{]*?\(\*(\w+)\)[^;]*;)", text, re.M)
    handles = re.findall(r"^(typedef struct \w+ (\w+);)", text, re.M)
    for declaration, name in functions + callbacks + handles:
        yield f"typedef __typeof__({name}) *still_has_{name};"
        yield declaration


def _enum_checks(name, body):
    renamed = body.replace("SW_", "WAS_SW_")
    yield f"enum was_{name} {{{renamed}}};"
    yield f'EXPECT(sizeof({name}) == sizeof(enum was_{name}), "{name} has another size")'
    for value in re.findall(r"(?:^|,)\s*(\w+)", body):
        yield f'EXPECT((long long){value} == WAS_{value}, "{value} has another value")'


def _struct_checks(name, body, body_today):
    was, fields = f"struct was_{name}", _fields(body)
    yield f"{was} {{{body}}};"
    for field in fields:
        offsets = f"offsetof({name}, {field}) == offsetof({was}, {field})"
        types = f"__typeof__(&FIELD({name}, {field})), __typeof__(&FIELD({was}, {field}))"
        yield f'EXPECT({offsets}, "{name}.{field} has moved")'
        yield f'EXPECT(__builtin_types_compatible_p({types}), "{name}.{field} has another type")'
    if fields[0] != "struct_size":
        yield f'EXPECT(sizeof({name}) == sizeof({was}), "{name} has another size")'
    # An old program's padding holds anything, and struct_size would vouch for it. So only a field
    # whose name says that nothing reads it may lie there.
    new_fields = [each for each in _fields(body_today) if each not in fields]
    for field in [each for each in new_fields if not each.startswith("unused")]:
        is_behind = f"offsetof({name}, {field}) >= sizeof({was})"
        yield f'EXPECT({is_behind}, "{name}.{field} is new, but lies within the released size")'


def _macro_checks(name, value, structs):
    if not value.startswith("{"):
        yield f'EXPECT({name} == ({value}), "{name} has another value")'
        return
    struct = re.match(r"\{sizeof\((\w+)\)", value)[1]
    yield f"{{ static const struct was_{struct} was = {value}; static const {struct} is = {name};"
    for field in _fields(structs[struct])[1:]:
        is_same = f"!memcmp(&is.{field}, &was.{field}, sizeof was.{field})"
        yield f'EXPECT({is_same}, "{name} has another {field}")'
    yield "}"


def comparison(released_include, include):
    """The program prints a line for each change, and doesn't compile if a name has gone or a
    function has another type."""
    text = _text(released_include)
    structs, structs_today = _bodies(text, "struct"), _bodies(_text(include), "struct")
    lines = [OPENING, *_redeclarations(text), "int main(void) {"]
    for name, body in _bodies(text, "enum").items():
        lines += _enum_checks(name, body)
    for name, body in structs.items():
        lines += _struct_checks(name, body, structs_today.get(name, ""))
    for name, value in re.findall(r"^#define (SW_(?!API)\w+) +(\S.*)", text, re.M):
        lines += _macro_checks(name, value, structs)
    return "\n".join([*lines, "return 0; }\n"])
