"""`tokenize` gives the ids of the `tokenizers` library."""

import functools
import json
import os
import unicodedata
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from support import texts

FAMILIES = ["bert", "gpt2", "smollm2", "llama3"]
PUBLISHED = [
    "google-bert/bert-base-uncased",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@functools.cache
def learned_json(family):
    return texts.learn_tokenizer(family).to_str()


def learned(family):
    return Tokenizer.from_str(learned_json(family))


def published(name):
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "tokenizer.json"))
    except Exception as error:
        pytest.skip(f"{name} can't be downloaded: {error}")


@pytest.fixture
def compare(shardwright, tmp_path):
    """Checks the tokenizer in `folder`, by default the reference's own file, on the texts."""

    def run(reference, samples, folder=None):
        if not folder:
            reference.save(str(tmp_path / "tokenizer.json"))
        lines = "".join(json.dumps({"text": text}) + "\n" for text in samples)
        output = shardwright("tokenize", model=folder or tmp_path, threads=3, stdin=lines).stdout
        expected = reference.encode_batch_fast(samples)
        for text, line, encoding in zip(samples, output.splitlines(), expected, strict=True):
            assert json.loads(line) == encoding.ids, ascii(text)

    return run


@pytest.mark.parametrize("family", FAMILIES)
def test_families(compare, family):
    compare(learned(family), texts.real_texts() + texts.generated_texts())


@pytest.mark.hub
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers(compare, name):
    path = published(name)
    reference = Tokenizer.from_file(str(path))
    compare(reference, texts.real_texts() + texts.generated_texts(), path.parent)


def revealing_tokenizer(family):
    """The family's pipeline before a model whose ids show every character and every split."""
    spec = json.loads(learned_json(family))
    spec.update(added_tokens=[], post_processor=None)
    if family == "bert":
        symbols = [char for char in every_character() if not char.isspace()]
        symbols += [char for char in texts.characters(0x20000) if char.islower()]
        symbols += texts.characters(0x1200)
        tokens = ["[UNK]", *sorted(set(symbols) - {"\0"})]
        spec["model"]["continuing_subword_prefix"] = ""
    else:
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        merges = [[a, b] for a in alphabet for b in alphabet if {a, b} & set("a1!Ġ")]
        tokens = alphabet + [a + b for a, b in merges]
        spec["model"]["merges"] = merges
    spec["model"]["vocab"] = {token: index for index, token in enumerate(tokens)}
    return Tokenizer.from_str(json.dumps(spec))


@functools.cache
def every_character():
    """Those at which a property changes and a spread of the rest, or all if it is asked for."""
    everything = texts.characters()
    if os.environ.get("SHARDWRIGHT_EVERY_CHARACTER"):
        return everything
    kinds = [unicodedata.category(char) for char in everything] + [None]
    return [
        char
        for i, char in enumerate(everything)
        if not kinds[i - 1] == kinds[i] == kinds[i + 1] or (i < 0x20000 and i % 23 == 0)
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_character_classes(compare, family):
    samples = [f"a{char}a 1{char}1!{char}!  {char}" for char in every_character()]
    compare(revealing_tokenizer(family), samples)


def test_words_in_the_vocabulary_skip_the_merges(compare):
    spec = json.loads(learned_json("llama3"))
    spec["model"]["vocab"]["ĠIstanbul"] = whole = len(spec["model"]["vocab"])
    for ignore_merges in [True, False]:
        spec["model"]["ignore_merges"] = ignore_merges
        reference = Tokenizer.from_str(json.dumps(spec))
        assert (whole in reference.encode("in Istanbul").ids) == ignore_merges
        compare(reference, ["in Istanbul", "in Istanbuls"])


def split(*arguments, **options):
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(*arguments, **options), byte_level])


OPTIONS = {
    "cased": ("bert", "normalizer", normalizers.BertNormalizer(lowercase=False)),
    "accents kept": ("bert", "normalizer", normalizers.BertNormalizer(strip_accents=False)),
    "not cleaned": ("bert", "normalizer", normalizers.BertNormalizer(False, False)),
    "prefix space": ("gpt2", "pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "literal split": ("gpt2", "pre_tokenizer", split(".", "removed")),
    "inverted split": ("gpt2", "pre_tokenizer", split(Regex(r"\p{L}+"), "removed", invert=True)),
    "empty matches": ("gpt2", "pre_tokenizer", split(Regex(r"\p{N}*"), "isolated")),
}


@pytest.mark.parametrize("case", OPTIONS)
def test_options(compare, case):
    family, stage, part = OPTIONS[case]
    reference = learned(family)
    setattr(reference, stage, part)
    compare(reference, texts.generated_texts()[:600])


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_added_tokens(compare, family):
    reference = learned(family)
    reference.add_tokens(
        [
            AddedToken("Ångström", normalized=True),
            AddedToken("23", single_word=True),
            AddedToken("€", lstrip=True, normalized=False),
            AddedToken("東京", rstrip=True, normalized=False),
            AddedToken("4567", normalized=False),
            AddedToken("456", normalized=False),
        ]
    )
    compare(reference, texts.generated_texts()[:1500])


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_older_files(compare, tmp_path, family):
    """vocab.txt, and vocab.json with merges.txt."""
    reference = learned(family)
    reference.model.save(str(tmp_path))
    samples = [text for text in texts.generated_texts()[:600] if "<|" not in text]
    compare(reference, samples, tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_long_runs(compare, family):
    compare(learned(family), [piece * 30_000 for piece in ["a", " ", "1", "!", "\u0301", "\n "]])


@pytest.mark.parametrize(
    "part, change, name",
    [
        ("normalizer", {"type": "Precompiled"}, "Precompiled"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "UnicodeScripts"),
        ("pre_tokenizer", {"type": "Split", "behavior": "Novel"}, "Novel"),
        (
            "pre_tokenizer",
            {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": r"\h+"}},
            r"\h",
        ),
        ("post_processor", {"type": "Novel"}, "Novel"),
        ("decoder", {"type": "CTC"}, "CTC"),
        ("model", {"type": "Unigram"}, "Unigram"),
        ("model", {"dropout": 0.1}, "dropout"),
    ],
)
def test_unsupported_parts_are_named(shardwright, tmp_path, part, change, name):
    spec = json.loads(learned_json("gpt2"))
    spec[part] = (spec[part] or {}) | change
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    message = shardwright.error("tokenize", model=tmp_path, stdin="text")
    assert str(tmp_path / "tokenizer.json") in message
    assert name in message and "not supported" in message
