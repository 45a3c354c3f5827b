"""Prints src/data/tokenizer/unicode_tables.h, by asking the `tokenizers` library about every
code point. Pipe the output through clang-format."""

from collections.abc import Callable

from tokenizers import normalizers, pre_tokenizers

CLEAN = normalizers.BertNormalizer(True, False, False, False).normalize_str
STRIP_ACCENTS = normalizers.BertNormalizer(False, False, True, False).normalize_str
DECOMPOSE = normalizers.NFD().normalize_str
SPLIT = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
LAST_MARK = "\u0345"  # has the highest combining class, so NFD moves any other mark before it


def is_reordered(char: str) -> bool:
    return STRIP_ACCENTS(char) == char and DECOMPOSE(LAST_MARK + char) != LAST_MARK + char


def print_table(name: str, comment: str, holds: Callable[[str], bool]) -> None:
    ranges: list[list[int]] = []
    for code in range(0x80, 0x110000):
        if 0xD800 <= code < 0xE000 or not holds(chr(code)):
            continue
        if ranges and ranges[-1][1] == code - 1:
            ranges[-1][1] = code
        else:
            ranges.append([code, code])
    items = ", ".join(f"{{0x{first:X}, 0x{last:X}}}" for first, last in ranges)
    print(f"/* {comment} */\nstatic const code_range {name}[] = {{{items}}};\n")


def main() -> None:
    print("/* Written by scripts/unicode_tables.py for unicode.c. ASCII is left out. */\n")
    print_table("controls", "Cc, Cf, Co and U+FFFD", lambda c: not CLEAN(c))
    print_table("punctuation", "P", lambda c: len(SPLIT(f"a{c}a")) == 3)
    print_table("accents", "Mn", lambda c: DECOMPOSE(c) == c and not STRIP_ACCENTS(c))
    print_table("other_marks", "Not Mn, with a combining class", is_reordered)
    print_table(
        "astral_composites",
        "Past U+FFFF, with a canonical decomposition",
        lambda c: c > "\uffff" and DECOMPOSE(c) != c,
    )


if __name__ == "__main__":
    main()
