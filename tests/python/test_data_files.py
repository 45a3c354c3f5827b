"""Files as people save them give the tokens of a clean file, or one message that says why not."""

import csv
import gzip
import io
import json
import random
import struct

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

LINES = ["Plain words", 'A comma, a "quote"; and more', "Café\tcrème €5", "text", "[1] last"]
CELLS = [*LINES, "two\nlines", " spaces around "]


@pytest.fixture(scope="module")
def byte_model(tmp_path_factory):
    """A tokenizer whose ids are the text's bytes, so that nothing can hide."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(byte): byte for byte in visible}
    vocabulary |= {chr(256 + index): byte for index, byte in enumerate(others)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    folder = tmp_path_factory.mktemp("bytes")
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(shardwright, byte_model):
    """The texts of the files, and what was said about them."""

    def run(*paths, **flags):
        result = shardwright("tokenize", *paths, model=byte_model, **flags)
        texts = [bytes(json.loads(line)).decode() for line in result.stdout.splitlines()]
        return texts, result.stderr

    return run


def table(header=("id", "text", "score"), cells=CELLS, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **{"lineterminator": "\n", **dialect})
    writer.writerows([header, *([i, cell, "0,5"][-len(header) :] for i, cell in enumerate(cells))])
    return out.getvalue()


RECORDS = [{"id": 2**64 - 1, "text": cell, "meta": {"tags": ["}"]}} for cell in CELLS]
CLEAN = {
    "a.txt": ("\n".join(LINES) + "\n", LINES),
    "a.jsonl": ("".join(json.dumps(record) + "\n" for record in RECORDS), CELLS),
    "a.json": (json.dumps(RECORDS, indent=2, ensure_ascii=False) + "\n", CELLS),
    "a.csv": (table(), CELLS),
    "a.tsv": (table(delimiter="\t"), CELLS),
}
SAVED = {
    "clean": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text[:-1].encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n", 2) + "\n\t\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in parts": lambda text: b"".join(
        map(gzip.compress, [text[:9].encode(), text[9:].encode()])
    ),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", CLEAN)
def test_ways_of_saving(read, save, name, form):
    content, expected = CLEAN[name]
    path = save(name + ".gz" * form.startswith("gzip"), SAVED[form](content))
    assert read(path) == (expected, "")


SHAPES = {
    "semicolons": ("a.csv", table(delimiter=";")),
    "bars": ("a.csv", table(delimiter="|")),
    "tabs in a .csv": ("a.csv", table(delimiter="\t")),
    "Excel's sep line": ("a.csv", "sep=;\n" + table(delimiter=";")),
    "all quoted": ("a.csv", table(quoting=csv.QUOTE_ALL)),
    "header in capitals": ("A.CSV", table(header=["ID", " Text ", "Score"])),
    "empty rows": ("a.csv", table().replace("\n", "\n,,\n", 2) + ",,\n"),
    "empty last columns": ("a.csv", table(lineterminator=",,\n")),
    "array on one line": ("a.jsonl", json.dumps(RECORDS)),
    "array of strings": ("a.json", json.dumps(CELLS)),
    "key in capitals": ("a.jsonl", "\n".join(json.dumps({"TEXT": c, "n": 1}) for c in CELLS)),
    "the only key": ("a.jsonl", "\n".join(json.dumps({"body": cell}) for cell in CELLS)),
    "JSON without an extension": ("a", CLEAN["a.jsonl"][0]),
}


@pytest.mark.parametrize("case", SHAPES)
def test_shapes(read, save, case):
    assert read(save(*SHAPES[case])) == (CELLS, "")


@pytest.mark.parametrize("title", ["Sayings\n", "Sayings,,\n,,\n", "Sayings, 2024\n\n"])
def test_a_title_is_left_out_and_counted(read, save, title):
    texts, said = read(save("a.csv", title + table()))
    assert texts == CELLS
    assert "left out 1 row above it" in said


def test_records_cross_the_reading_window(read, save):
    cells = [f'{i} é"\n' + "x" * (i * 997 % 3001) for i in range(400)] + ["y" * 700_000]
    rows = table(cells=cells).replace("\n", "\r\n")
    for path in [save("a.csv", rows.encode("utf-16")), save("a.json", json.dumps(cells))]:
        assert read(path, threads=4) == (cells, "")


def test_folders_and_several_files(read, save, tmp_path):
    save("corpus/b.txt", "second")
    save("corpus/a.jsonl", '{"text": "first"}')
    save("corpus/c/d.csv.gz", gzip.compress(b"text\nthird"))
    save("corpus/.hidden.txt", "no")
    save("corpus/empty.txt", "")
    save("corpus/picture.png", "no")
    texts, said = read(tmp_path / "corpus", save("z.txt", "fourth"))
    assert texts == ["first", "second", "third", "fourth"]
    assert "left out 1 file" in said and "picture.png" in said
    assert "1 file had no records" in said and "empty.txt" in said


CODE = '\ndef add(a, b):\n    """Adds."""\n \n\n    return a + b\n'


@pytest.mark.parametrize("form", ["clean", "UTF-16", "CRLF", "byte-order mark"])
def test_paragraphs_and_whole_files(read, save, form):
    path = save("a.py", SAVED[form](CODE))
    assert read(path, path, records="file") == ([CODE, CODE], "")
    paragraphs = ['def add(a, b):\n    """Adds."""', "    return a + b"]
    assert read(path, records="paragraph") == (paragraphs, "")


def test_long_paragraphs(read, save):
    paragraphs = ["\n".join(f"{i} é {j}" for j in range(i * 9000 + 1)) for i in range(5)]
    path = save("a.txt", "\n\n".join(paragraphs))
    assert read(path, records="paragraph")[0] == paragraphs
    assert read(path, records="file")[0] == ["\n\n".join(paragraphs)]


def test_flags_that_have_no_effect_are_named(read, save):
    assert "--records has no effect" in read(save("a.csv", "text\nx"), records="file")[1]
    assert "no columns to choose" in read(save("a.txt", "a,b\nx,y"), text_column="b")[1]


def test_json_as_python_writes_it(read, save):
    rng = random.Random(0)
    pieces = [*'ab"\\/\b\f\n\r\t\0\x7fé€😀{}[]:, ', "\ud83d", "\ude00", "\\u0041"]
    others = [float("nan"), -float("inf"), -1.5e-300, 10**30, None, True, [], {"": [{}, "]"]}]
    lines = [
        json.dumps({"x": rng.choices(others, k=3), "text": "".join(rng.choices(pieces, k=9))})
        for _ in range(300)
    ]
    expected = [
        json.loads(line)["text"].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        for line in lines
    ]
    texts, said = read(save("a.jsonl", "\n".join(lines)))
    assert texts == expected
    count = "".join(expected).count("\ufffd")
    assert f": {count} lone surrogates became U+FFFD" in said


@pytest.mark.parametrize(
    "value",
    ["01", "1.", "-", "1e", "tru", "[1,]", "[1 2]", '{"a"}', '{"a":1,}', "'a'", '"\\x"', '"\t"'],
)
def test_broken_json_in_a_key_that_is_not_used(shardwright, byte_model, save, value):
    path = save("a.jsonl", f'{{"text": "a", "x": {value}}}')
    assert "line 1: not valid JSON" in shardwright.error("tokenize", path, model=byte_model)


def test_json_within_a_memory_limit(shardwright, byte_model, save):
    """As a tree, these 12 MB take 900."""
    path = save("a.json", '{"text": "a", "x": [' + "{}," * 4_000_000 + "1]}")
    limited = {"launcher": ["prlimit", f"--as={400 << 20}"], "model": byte_model, "threads": 1}
    assert shardwright.json("tokenize", path, **limited) == [ord("a")]
    assert "out of memory" in shardwright.error("eval", config=path, status=1, **limited)


def pack_ids(code, limit):
    rng = random.Random(0)
    return struct.pack(f"<999{code}", *(int(limit ** rng.random()) for _ in range(999)))


BINARIES = {
    "16-bit ids": pack_ids("H", 50257),
    "16-bit ids of characters": pack_ids("H", 65),
    "32-bit ids": pack_ids("I", 128256),
    "32-bit ids of characters": pack_ids("I", 65),
    "noise": random.Random(0).randbytes(2000),
}


@pytest.mark.parametrize("case", BINARIES)
def test_binary_files_are_not_decoded(shardwright, byte_model, save, case):
    named = save("train.bin", BINARIES[case])
    for encoding in [None, "UTF-16LE", "latin1"]:
        as_text = {"model": byte_model, "encoding": encoding, "data_format": "text"}
        assert "token ids" in shardwright.error("tokenize", named, **as_text)
    message = shardwright.error("tokenize", save("train", BINARIES[case]), model=byte_model)
    assert "is binary" in message and "--encoding" not in message


def test_text_that_could_pass_for_binary(read, save):
    assert read(save("a.bin", "plain")) == (["plain"], "")
    rows = "id\x01text\n" + "1\x01é\n" * 9
    path = save("a.dat", rows.encode("latin1"))
    assert read(path, encoding="latin1", delimiter="\x01") == (["é"] * 9, "")


AMBIGUOUS = [
    ("a.txt", "fine\ncafé €\n".encode("cp1252"), 2, {"encoding": "cp1252"}, ["fine", "café €"]),
    ("a.jsonl", '{"text": "日本"}'.encode("sjis"), 1, {"encoding": "shift_jis"}, ["日本"]),
    ("a.csv", "title,body\nx,y\n", 1, {"text_column": "body"}, ["y"]),
    ("a.csv", "text,text\nx,y\n", 1, {"text_column": 2}, ["y"]),
    ("a.jsonl", '{"title": "x", "body": "y"}', 1, {"text_column": "body"}, ["y"]),
    ("a.csv", "q,a\nx,y\n", 1, {"prompt_column": "q", "completion_column": "a"}, ["xy"]),
    ("a.csv", "text,prompt,completion\nx,y,z\n", 1, {"text_column": "text"}, ["x"]),
    ("a.tsv", 'id\ttext\n1\t"open\n2\tx\n', 2, {"data_format": "raw-tsv"}, ['"open', "x"]),
    ("a.csv", "1;x, y\n2;z\n", 1, {"no_header": True, "text_column": 2}, ["x, y", "z"]),
    ("a.csv", "completion\nx\n", 1, {"text_column": "completion"}, ["x"]),
    ("a.jsonl", '{"id": "a", "text": "x"}\n{"id": "b"}', 2, {"text_column": "id"}, ["a", "b"]),
    ("a.json", "words\n", 1, {"data_format": "text"}, ["words"]),
]


@pytest.mark.parametrize("name, content, line, flags, expected", AMBIGUOUS)
def test_a_flag_settles_what_is_ambiguous(
    shardwright, byte_model, read, save, name, content, line, flags, expected
):
    path = save(name, content)
    message = shardwright.error("tokenize", path, model=byte_model)
    assert message.startswith(f"{path}, line {line}: ")
    assert all("--" + flag.replace("_", "-") in message for flag in flags)
    assert read(path, **flags)[0] == expected


def test_delimiter_and_header_line(read, save):
    path = save("a.dat", "text:about\nid:text\n1:x\n")
    assert read(path, delimiter=":", header_line=2)[0] == ["x"]


GOOD = '{"text": "fine"}\n'
BAD = {
    "cut-off record": ("a.jsonl", GOOD + GOOD[:12] + "\n" + GOOD, ", line 2: not valid JSON"),
    "cut-off array": ("a.json", '[\n{"text": "a"},\n', ", line 3: the file is cut off"),
    "number for text": ("a.jsonl", GOOD * 2 + '{"text": 5}', ', line 3: "text" must be a string'),
    "repeated key": ("a.jsonl", '{"text": "a", "text": "b"}', ", line 1: not valid JSON"),
    "deep nesting": ("a.jsonl", GOOD + '{"a":' + "[" * 64, ", line 2: the JSON is nested deeper"),
    "fractional id": ("a.jsonl", '{"input_ids": [1, 2.5]}', ', line 1: item 2 of "input_ids"'),
    "late fault": ("a.jsonl", GOOD * 50_000 + '{"text": 5}\n{', ", line 50001: "),
    "open quote": ("a.csv", 'id,text\n1,"a\nb"\n2,"c\n', ", line 4: a quoted field is not closed"),
    "extra field": ("a.csv", "id,text\n1,a\n2,b, c\n", ", line 3: the row has 3 fields"),
    "missing field": ("a.csv", "id,text\n1,a\n2\n", ", line 3: the row has 1 field,"),
    "too many fields": ("a.csv", "text" + "," * 16384, ", line 1: the row has more than the limit"),
    "header alone": ("a.csv", "id,text\n", " is empty"),
    "blank": ("a.txt", "\n \n", " is empty"),
    "cut-off UTF-16": ("a.txt", "a\nb".encode("utf-16")[:-1], ", line 2: the text is not valid"),
    "cut-off gzip": ("a.txt.gz", gzip.compress(b"text\n" * 99)[:-9], ": the gzip data is cut off"),
    "spreadsheet": ("a.csv", b"PK\3\4....", ": the file is a zip archive"),
    "bzip2": ("a.txt", b"BZh91AY&SY", ": the file is packed with bzip2"),
    "NumPy": ("a.npy", b"\x93NUMPY\1\0", ": the file is a NumPy array"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_files(shardwright, byte_model, save, case):
    name, content, cause = BAD[case]
    path = save(name, content)
    assert shardwright.error("tokenize", path, model=byte_model).startswith(f"{path}{cause}")


def test_a_line_past_the_limit(shardwright, byte_model, save):
    path = save("a.txt.gz", gzip.compress(b"short\n") + gzip.compress(b"x" * 2**20) * 4096)
    message = shardwright.error("tokenize", path, model=byte_model)
    assert message.startswith(f"{path}, line 2: ") and "limit of 64 MiB" in message


def test_a_whole_file_past_the_limit(shardwright, byte_model, save):
    path = save("a.txt.gz", gzip.compress(b"x" * 2**20 + b"\n") * 4096)
    message = shardwright.error("tokenize", path, model=byte_model, records="file")
    assert "limit of 64 MiB" in message and "--records" in message
