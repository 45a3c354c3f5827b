"""Real and generated text, and small tokenizers of each family learned from it."""

import functools
import gettext
import random
from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
END = "<|endoftext|>"
LANGUAGES = "de fr cs vi tr el ru ar he hi th ja ko zh_CN"
FRAGMENTS = [
    *"the The THE don't DON'T I'LL we've it's 'ſ İstanbul ΟΔΟΣ Straße ǅ ﬁn naïve Ångström".split(),  # noqa: SIM905
    *["1", "23", "4567", "3.14", "½", "x²", "٣٤", "Ⅷ", "$", "€", "^", "...", "?!", "—", "«", "##"],
    *[" ", "  ", "   ", "\t", "\n", "\r\n", "\n\n", " \n", "\u00a0", "\u2028", "\u3000", "\u180e"],
    *["\0", "\x04", "\x0b", "\x1c", "\x7f", "\x85", "\u00ad", "\u200b", "\ufeff", "\ufffd"],
    *["e\u0301", "\u0323\u0302", "\U0001d165\U0001d16d", "한국어", "東京", "\U00020000", "ガ"],
    *["😀", "👍🏽", "👩\u200d👩\u200d👧", "🇫🇷", "❤\ufe0f", "a" * 100, "é" * 101],
    *["[MASK]", "[mask]", "[SEP", END, "<|im_end|>", "<|begin_of_text|>", "<|endoftext"],
]


@functools.cache
def real_texts():
    """English sayings, and this system's translated messages where it has them."""
    texts = []
    for name in ["science", "computers"]:
        texts += Path("/usr/share/games/fortunes", name).read_text().split("\n%\n")
    for language in LANGUAGES.split():
        for path in Path("/usr/share/locale", language, "LC_MESSAGES").glob("[ai][ps]*.mo"):
            try:
                with path.open("rb") as file:
                    texts += list(gettext.GNUTranslations(file)._catalog.values())[1:40]
            except (ValueError, OSError):
                continue
    return texts


def characters(end=0x110000):
    return [chr(code) for code in range(end) if not 0xD800 <= code < 0xE000]


@functools.cache
def generated_texts(count=3000):
    rng = random.Random(0)
    low = characters(0x3400)

    def piece():
        return rng.choice(FRAGMENTS if rng.random() < 0.8 else low)

    return ["", *("".join(piece() for _ in range(rng.randint(1, 24))) for _ in range(count))]


def learn_tokenizer(family, vocab_size=1500):
    """The pipeline of "bert", "gpt2", "smollm2" or "llama3", with a vocabulary of its own."""
    texts = real_texts()[::4] + generated_texts()[:300]
    options = {"vocab_size": vocab_size, "show_progress": False}
    if family == "bert":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        trainer = trainers.WordPieceTrainer(special_tokens=special, limit_alphabet=400, **options)
        tokenizer.train_from_iterator(texts, trainer)
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        return tokenizer

    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama3"))
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=family != "llama3")
    first = {
        "gpt2": [],
        "smollm2": [pre_tokenizers.Digits(individual_digits=True)],
        "llama3": [pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated")],
    }
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*first[family], byte_level])
    # Like the real one, SmolLM2's lacks some bytes.
    alphabet = [] if family == "smollm2" else pre_tokenizers.ByteLevel.alphabet()
    special = [END, "<|begin_of_text|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, **options)
    tokenizer.train_from_iterator(texts, trainer)
    if family == "llama3":
        start = processors.TemplateProcessing(f"{special[1]} $A", special_tokens=[(special[1], 1)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), start])
    return tokenizer
