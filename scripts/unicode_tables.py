"""Prints src/data/tokenizer/unicode_tables.h, by asking the `tokenizers` library about every
code point. Needs Perl. Pipe the output through clang-format."""

import subprocess
import unicodedata
from collections.abc import Callable

from tokenizers import Regex, normalizers, pre_tokenizers

CLEAN = normalizers.BertNormalizer(True, False, False, False).normalize_str
STRIP_ACCENTS = normalizers.BertNormalizer(False, False, True, False).normalize_str
DECOMPOSE = normalizers.NFD().normalize_str
DECOMPOSE_FULLY = normalizers.NFKD().normalize_str
SPLIT = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
DIGITS = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Cf"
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


def matching(pattern: str) -> set[int]:
    """The code points past ASCII that the library's Oniguruma matches."""
    keep = normalizers.Replace(Regex(f"[^{pattern}]+"), "").normalize_str
    codes = (code for code in range(0x80, 0x110000) if not 0xD800 <= code < 0xE000)
    return {ord(char) for char in keep("".join(map(chr, codes)))}


def present_in(version: str) -> set[int]:
    program = f'use Unicode::UCD "prop_invlist"; print join " ", prop_invlist("In={version}")'
    bounds = [int(bound) for bound in subprocess.check_output(["perl", "-e", program]).split()]
    ranges = zip(bounds[::2], [*bounds[1::2], 0x110000], strict=False)
    return {code for begin, end in ranges for code in range(begin, end)}


def print_stand_ins() -> None:
    old = present_in("12.1")
    rows: list[list[int]] = []
    # PCRE2 takes the Mongolian vowel separator for a space, and Unicode 16 recast an Ahom sign.
    old -= {0x180E, 0x1171E}
    for category in CATEGORIES.split():
        members = matching(rf"\p{{{category}}}")
        known = [
            code for code in sorted(members & old) if unicodedata.category(chr(code)) == category
        ]
        for code in sorted(members - old):
            if rows and rows[-1][1] == code - 1 and rows[-1][2] in members:
                rows[-1][1] = code
                continue
            alike = [
                other for other in known if len(chr(other).encode()) == len(chr(code).encode())
            ]
            if alike:
                rows.append([code, code, min((abs(other - code), other) for other in alike)[1]])
    rows.sort()
    ranges = ", ".join(f"{{0x{first:X}, 0x{last:X}}}" for first, last, _ in rows)
    print(f"/* After Unicode 12.1 */\nstatic const code_range recent_codes[] = {{{ranges}}};\n")
    codes = ", ".join(f"0x{row[2]:X}" for row in rows)
    print("/* For each of those ranges, the nearest older character of its category and size */")
    print(f"static const int32_t stand_ins[] = {{{codes}}};")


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
    print_table(
        "compatibles",
        "With a compatibility decomposition",
        lambda c: DECOMPOSE_FULLY(c) != DECOMPOSE(c),
    )
    print_table("numerics", "N", lambda c: len(DIGITS(f"a{c}a")) == 3)
    print_stand_ins()


if __name__ == "__main__":
    main()
