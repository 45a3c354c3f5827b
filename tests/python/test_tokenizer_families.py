"""Ids, offsets, pairs and decoded text are those of `tokenizers`, as transformers loads it."""

import functools
import itertools
import json
import random
import subprocess
import unicodedata

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, LlamaConfig

from support import texts
from support import tokenizer_shapes as shapes
from support.command import BUILD
from support.soak import SOAK
from support.tokenizer_shapes import MARK

TOKENS = """<s> </s> <unk> <mask> <bos> <pad> <|user|> <|end|> [INST] <think> <unused12> <unused1
<0x41> <new> <image> ▁ ▁▁ Ġ ﬃ ㈱ ﷺ Å ẛ̣ क़ 각 가ᆧ ｶﾞ ̈́ ୋ"""


@functools.cache
def samples():
    rng = random.Random(1)
    count = 3000 if SOAK else 120
    pieces = [*texts.FRAGMENTS, *TOKENS.split(), *[" "] * 12, "of the", "e the"]
    awkward = ["".join(rng.choices(pieces, k=rng.randint(1, 12))) for _ in range(count)]
    real = rng.sample(texts.real_texts(), count // 8)
    return awkward + texts.generated_texts()[: count // 3] + real


def probe(folder, requests):
    """The description of the tokenizer, and an answer to each text or list of ids."""
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    program = BUILD / "tests/c/tokenizer_probe"
    output = subprocess.run([program, folder], input=lines, stdout=subprocess.PIPE, check=True)
    info, *answers = map(json.loads, output.stdout.splitlines())
    return info, answers


def in_bytes(text, offsets):
    starts = [0, *itertools.accumulate(len(char.encode()) for char in text)]
    return [starts[at] for span in offsets for at in span]


def check(folder, reference, inputs):
    """Gives the tokenizer's description, and what it made of each text."""
    rng = random.Random(2)
    encodings = [reference.encode(text, add_special_tokens=False) for text in inputs]
    size = reference.get_vocab_size()
    noise = [rng.choices(range(rng.choice([300, size])), k=rng.randrange(6)) for _ in range(100)]
    id_lists = [encoding.ids for encoding in encodings] + noise
    info, answers = probe(folder, inputs + id_lists)
    encoded, decoded = answers[: len(inputs)], answers[len(inputs) :]
    for text, ours, theirs in zip(inputs, encoded, encodings, strict=True):
        assert ours["ids"] == ours["placed"] == theirs.ids, ascii(text)
        assert ours["offsets"] == in_bytes(text, theirs.offsets), ascii(text)
    for ids, text in zip(id_lists, decoded, strict=True):
        assert text == reference.decode(ids, skip_special_tokens=False), ids
    return info, encoded


def check_as_loaded(folder, spaces_words=False):
    loaded = AutoTokenizer.from_pretrained(folder)
    info, encoded = check(folder, loaded.backend_tokenizer, samples())

    first, second = (loaded.encode(text, add_special_tokens=False) for text in ["one", "and two"])
    assert info["single"][0] + first + info["single"][1] == loaded.encode("one")
    prefix, middle, suffix = info["pair"]
    pair = loaded("one", "and two")
    ids = prefix + first + middle + second + suffix
    assert ids == pair["input_ids"]
    start = len(prefix + first) + info["middle_first"] if info["has_types"] else len(ids)
    assert [int(at >= start) for at in range(len(ids))] == pair.get(
        "token_type_ids", [0] * len(ids)
    )

    assert info["size"] == len(loaded)
    for role in ["eos", "pad", "mask"]:
        assert getattr(loaded, f"{role}_token_id") in (None, info[role]), role

    if spaces_words:
        loaded = AutoTokenizer.from_pretrained(folder, add_prefix_space=True)
    words = loaded(samples(), is_split_into_words=True, add_special_tokens=False)["input_ids"]
    assert [id for answer in encoded for id in answer["word"]] == words


def write_folder(folder, tokenizer, model_type, settings):
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


LLAMA = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
FAMILIES = {
    "llama 2": (shapes.llama2, "llama", LLAMA),
    "llama 2, legacy": (shapes.llama2, "llama", LLAMA | {"legacy": True}),
    "llama 2, no space": (shapes.llama2, "llama", LLAMA | {"add_prefix_space": False}),
    "llama 2, end asked for": (
        shapes.llama2,
        "llama",
        {"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": False, "add_eos_token": True},
    ),
    "llama 2, generic": (shapes.llama2, "llama", GENERIC),
    "mistral": (shapes.mistral, "mistral", LLAMA | {"legacy": True}),
    "phi-3": (shapes.phi3, "phi3", LLAMA | {"legacy": False, "eos_token": texts.END}),
    "gemma 3": (shapes.gemma3, "gemma3_text", {"extra_special_tokens": {"image_token": "<image>"}}),
    "qwen2": (shapes.qwen, "qwen2", LLAMA | {"bos_token": None, "eos_token": "<|im_end|>"}),
    "qwen2, from other stages": (shapes.gpt2, "qwen2", GENERIC),
    "qwen3": (shapes.qwen, "qwen3", {"tokenizer_class": "Qwen2Tokenizer", "unk_token": None}),
    "qwen3, special ones split": (shapes.qwen, "qwen3", {"split_special_tokens": True}),
    "roberta": (shapes.roberta, "roberta", {}),
    "roberta, space": (shapes.roberta, "roberta", {"add_prefix_space": True}),
    "roberta, untrimmed": (shapes.roberta, "roberta", {"trim_offsets": False}),
    "gpt2, space": (shapes.gpt2, "gpt2", {"add_prefix_space": True}),
    "modernbert": (shapes.modernbert, "modernbert", GENERIC | {"mask_token": "[MASK]"}),
    "bert": (shapes.bert, "bert", {}),
    "bert, cased": (shapes.bert, "bert", {"do_lower_case": False}),
    "bert, generic": (shapes.bert, "bert", GENERIC),
    "distilbert": (shapes.bert, "distilbert", {"tokenizer_class": "DistilBertTokenizer"}),
}


@pytest.mark.parametrize("case", FAMILIES)
def test_families(tmp_path, case):
    make, model_type, settings = FAMILIES[case]
    write_folder(tmp_path, make(), model_type, settings)
    check_as_loaded(tmp_path, spaces_words=model_type in ("roberta", "gpt2"))


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
def test_added_tokens_of_the_settings(tmp_path, model_type):
    """Llama's class forgets those of tokenizer.json, and Mistral's adds to them."""
    tokenizer = shapes.mistral()
    size = tokenizer.get_vocab_size()
    described = {
        size + 7: {"content": "<think>", "normalized": True},
        size: {"content": "<new>", "lstrip": True, "special": True},
        2: {"content": "</s>", "rstrip": True, "special": True},
    }
    settings = {"pad_token": "<pad>", "additional_special_tokens": ["<|user|>"]}
    settings["added_tokens_decoder"] = described
    write_folder(tmp_path, tokenizer, model_type, LLAMA | settings)
    check_as_loaded(tmp_path)


@pytest.mark.parametrize(
    "make, model_type, settings",
    [
        (shapes.roberta, "roberta", {}),
        (shapes.gpt2, "gpt2", {"add_bos_token": True}),
        (shapes.gpt2, "qwen2", {"add_eos_token": True}),
        (shapes.bert, "distilbert", {"strip_accents": False}),
    ],
)
def test_older_files(tmp_path, make, model_type, settings):
    tokenizer = make()
    write_folder(tmp_path, tokenizer, model_type, settings)
    (tmp_path / "tokenizer.json").unlink()
    tokenizer.model.save(str(tmp_path))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<new>": tokenizer.get_vocab_size()}))
    check_as_loaded(tmp_path, spaces_words=model_type in ("roberta", "gpt2"))


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    ["FacebookAI/roberta-base"]
    + ["distilbert/distilbert-base-uncased", "answerdotai/ModernBERT-base"] * SOAK,
)
def test_published(name):
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(name, allow_patterns=["config.json", "*token*.json"])
    except Exception as error:
        pytest.skip(f"{name} can't be downloaded: {error}")
    check_as_loaded(folder, spaces_words="roberta" in name)


def metaspace(scheme, split):
    return {
        "pre_tokenizer": pre.Metaspace(prepend_scheme=scheme, split=split),
        "decoder": decoders.Metaspace(prepend_scheme=scheme),
    }


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
STAGES = {
    **{
        f"{scheme}, split {split}": metaspace(scheme, split)
        for scheme in ["always", "first", "never"]
        for split in [True, False]
    },
    **{
        f"{behavior}, invert {invert}": {
            "pre_tokenizer": pre.Split(Regex(r"[ e.]"), behavior, invert)
        }
        for behavior in BEHAVIORS
        for invert in [True, False]
    },
    "first, after stripping": metaspace("first", True) | {"normalizer": norm.Strip()},
    "first, after digits": {
        "pre_tokenizer": pre.Sequence([pre.Digits(), pre.Metaspace("_", "first")])
    },
    "strip left": {"normalizer": norm.Strip(right=False)},
    "strip right": {"normalizer": norm.Strip(left=False)},
    "pattern": {"normalizer": norm.Replace(Regex(r"\s{2,}|\p{N}+"), "<>")},
    "removal": {"normalizer": norm.Replace("e", "")},
    "empty matches": {"normalizer": norm.Replace(Regex(r"(?<=\p{L})e*"), "-")},
    "chain": {"normalizer": norm.Sequence([norm.NFKD(), norm.Lowercase(), norm.NFC()])},
    "no decoder": {"decoder": None},
    "stripping decoder": {"decoder": decoders.Strip(MARK, 2, 0)},
    "pattern decoder": {"decoder": decoders.Replace(Regex(f"{MARK}+|e$"), "__")},
    "trimmed": {"post_processor": processors.ByteLevel(trim_offsets=True)},
}


def check_file(folder, tokenizer, inputs):
    tokenizer.save(str(folder / "tokenizer.json"))
    check(folder, Tokenizer.from_file(str(folder / "tokenizer.json")), inputs)


@pytest.mark.parametrize("case", STAGES)
def test_stages(tmp_path, case):
    tokenizer = shapes.sentencepiece()
    for stage, part in STAGES[case].items():
        setattr(tokenizer, stage, part)
    check_file(tmp_path, tokenizer, samples())


@pytest.mark.parametrize(
    "options",
    [
        {"byte_tokens": shapes.BYTES[:0xE6]},
        {"byte_fallback": False},
        {"byte_fallback": False, "fuse_unk": False},
        {"byte_fallback": False, "unk_token": None},
        {"ignore_merges": True},
    ],
    ids=lambda options: " ".join(options),
)
def test_characters_without_a_token(tmp_path, options):
    tokenizer = shapes.sentencepiece(**options)
    tokenizer.pre_tokenizer = pre.Metaspace(split=False)
    check_file(tmp_path, tokenizer, samples())


def test_offsets_where_bytes_are_dropped(tmp_path):
    tokenizer = texts.learn_tokenizer("smollm2", vocab_size=400)
    tokenizer.decoder = decoders.ByteLevel()
    check_file(tmp_path, tokenizer, [*samples(), *texts.characters(0x120)])


@pytest.mark.parametrize("make", [shapes.llama2, shapes.roberta, shapes.bert])
def test_added_tokens(tmp_path, make):
    tokenizer = make()
    tokenizer.add_tokens(
        [
            AddedToken("Ångström", normalized=True),
            AddedToken("23", single_word=True, normalized=False),
            AddedToken("€", lstrip=True, rstrip=True),
            AddedToken("<new>", lstrip=True, rstrip=True, normalized=False),
            AddedToken("\n\n", normalized=False),
        ]
    )
    check_file(tmp_path, tokenizer, [*samples(), "a <new> \n\n b", "<new>  <new> € €"])


@functools.cache
def changing_characters():
    """Each character that some form may change or move, among marks, and as its parts."""
    chosen = [
        char
        for char in texts.characters(0x30000)
        if unicodedata.combining(char) or unicodedata.decomposition(char)
    ]
    if not SOAK:
        chosen = [char for i, char in enumerate(chosen) if i % 8 == 0 or char in "\u32ff\U00011938"]
    chosen += [*map(chr, range(0x1100, 0x1200)), "가", "각"]
    words = [
        f"{char} a\u0345{char}\u0323 가{char} {unicodedata.normalize('NFD', char)}"
        for char in chosen
    ]
    return [" ".join(words[at : at + 20]) for at in range(0, len(words), 20)]


@pytest.mark.parametrize("form", [norm.NFC, norm.NFD, norm.NFKC, norm.NFKD, norm.BertNormalizer])
def test_normal_forms(tmp_path, form):
    """The library has Unicode 9's, and leaves later characters alone."""
    tokenizer = shapes.sentencepiece()
    tokenizer.normalizer = form()
    check_file(tmp_path, tokenizer, changing_characters())


def test_a_long_text_without_splits(tmp_path):
    prose = " ".join(texts.real_texts()[::20])
    check_file(tmp_path, shapes.llama2(), [prose, " " * 9000, "e the" * 2000, "東京" * 3000])


@pytest.mark.parametrize("case", ["llama 2", "llama 2, legacy", "phi-3"])
def test_a_completion_goes_on_from_its_prompt(shardwright, tmp_path, case):
    make, model_type, settings = FAMILIES[case]
    write_folder(tmp_path, make(), model_type, settings)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    # No token of the whole text reaches across these joints.
    pairs = [("Why?", " So."), ("\u2603", "So.<unk>and so"), ("", "So."), ("Why?\n", "<unk>So.")]
    lines = "".join(json.dumps({"prompt": a, "completion": b}) + "\n" for a, b in pairs)
    output = shardwright("tokenize", model=tmp_path, stdin=lines).stdout
    assert [json.loads(line) for line in output.splitlines()] == [
        loaded.encode(a + b) for a, b in pairs
    ]


def test_a_saved_model_keeps_its_added_tokens_and_template(shardwright, text_file, tmp_path):
    start = tmp_path / "start"
    start.mkdir()
    described = {"9999": {"content": "<new>", "special": True}}
    write_folder(start, shapes.llama2(), "llama", LLAMA | {"added_tokens_decoder": described})
    template = "{% for turn in messages %}<new>{{ turn.content }}{% endfor %}"
    (start / "chat_template.jinja").write_text(template)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=1500, num_hidden_layers=1, **shape)
    config.architectures = ["LlamaForCausalLM"]
    config.save_pretrained(start)
    shardwright("train", model=start, data=text_file, steps=1, seq_len=8, out=tmp_path / "run")

    saved = AutoTokenizer.from_pretrained(tmp_path / "run/model")
    text = saved.apply_chat_template([{"role": "user", "content": "Hello"}], tokenize=False)
    assert text == "<new>Hello"
    ids = saved.encode(text, add_special_tokens=False)
    assert ids[0] == shapes.llama2().get_vocab_size()
    for folder in [start, tmp_path / "run/model"]:
        assert probe(folder, [text])[1][0]["ids"] == ids


def test_sentencepiece_files_are_refused(shardwright, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>")
    message = shardwright.error("tokenize", model=tmp_path, stdin="text")
    assert "SentencePiece" in message and "save_pretrained" in message


def test_runaway_replacements_are_refused(shardwright, tmp_path):
    tokenizer = shapes.sentencepiece()
    tokenizer.normalizer = norm.Sequence([norm.Replace("e", "e" * 100)] * 8)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert "64 times as long" in shardwright.error("tokenize", model=tmp_path, stdin="text")
