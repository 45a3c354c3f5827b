"""Small tokenizers whose files are laid out as each family publishes them."""

import functools
import json

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from support import texts

MARK = "▁"
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def learn(pre_tokenizer, size=1200, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
    corpus = texts.real_texts()[::8] + texts.generated_texts()[:300]
    # SentencePiece makes no token of NUL.
    tokenizer.train_from_iterator([text.replace("\0", "") for text in corpus], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), [tuple(pair) for pair in model["merges"]]


@functools.cache
def byte_pairs():
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return learn(byte_level, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())


@functools.cache
def character_pairs():
    """As converted from SentencePiece: every way to make a token is a merge. Some reach over a
    space, so that a text can't simply be cut into words."""
    tokens, _ = learn(pre_tokenizers.Metaspace(), limit_alphabet=300, initial_alphabet=[*"<>/|"])
    tokens += [MARK * 2, MARK * 3, MARK * 4, f">{MARK}", f"e{MARK}the", f"{MARK}of{MARK}the"]
    known = set(tokens)
    cuts = [(token[:at], token[at:]) for token in tokens for at in range(1, len(token))]
    return tokens, [pair for pair in cuts if known.issuperset(pair)]


def bpe(first_tokens, pairs, **options):
    tokens, merges = pairs
    vocab = {token: index for index, token in enumerate(dict.fromkeys(first_tokens + tokens))}
    return Tokenizer(models.BPE(vocab, merges, **options))


def starts_with(tokenizer, start):
    special = [(start, tokenizer.token_to_id(start))]
    pair = f"{start} $A {start}:1 $B:1"
    tokenizer.post_processor = processors.TemplateProcessing(f"{start} $A", pair, special)


def sentencepiece(special=("<unk>", "<s>", "</s>"), start="<s>", byte_tokens=BYTES, **options):
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
    tokenizer = bpe([*special, *byte_tokens], character_pairs(), **options)
    tokenizer.add_special_tokens(list(special))
    starts_with(tokenizer, start)
    tokenizer.decoder = decoders.Sequence([*unmark(), decoders.Strip(" ", 1, 0)])
    return tokenizer


def unmark():
    return [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]


def llama2():
    tokenizer = sentencepiece()
    steps = [normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def mistral():
    tokenizer = sentencepiece()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens(["[INST]", "[/INST]"])
    return tokenizer


def phi3():
    tokenizer = llama2()
    turns = [AddedToken(token, rstrip=True) for token in ["<|user|>", "<|end|>"]]
    tokenizer.add_special_tokens([texts.END, *turns])
    tokenizer.add_tokens([AddedToken("</s>", rstrip=True, normalized=False)])
    return tokenizer


def gemma3():
    tokenizer = sentencepiece(["<pad>", "<eos>", "<bos>", "<unk>"], "<bos>")
    tokenizer.normalizer = normalizers.Replace(" ", MARK)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence(unmark())
    runs = [char * count for char in ["\n", "\t", MARK] for count in range(2, 32)]
    unused = [f"<unused{number}>" for number in range(300)]
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in ["<mask>", *runs, *unused]])
    tokenizer.add_special_tokens(["<start_of_turn>", "<end_of_turn>"])
    return tokenizer


def byte_level(first_tokens=()):
    tokenizer = bpe(list(first_tokens), byte_pairs())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def gpt2():
    tokenizer = byte_level([texts.END])
    tokenizer.add_special_tokens([texts.END])
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    return tokenizer


def qwen():
    tokenizer = byte_level()
    tokenizer.normalizer = normalizers.NFC()
    split = pre_tokenizers.Split(Regex(texts.LLAMA3_PATTERN.replace("{1,3}", "")), "isolated")
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, spell])
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens([texts.END, "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def roberta():
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    tokenizer = byte_level([*special, "<mask>"])
    tokenizer.add_special_tokens([*special, AddedToken("<mask>", lstrip=True)])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    return tokenizer


def modernbert():
    tokenizer = byte_level()
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([" " * count for count in range(24, 1, -1)])
    tokenizer.add_special_tokens(["[CLS]", "[SEP]", "[PAD]", AddedToken("[MASK]", lstrip=True)])
    special = [(token, tokenizer.token_to_id(token)) for token in ["[CLS]", "[SEP]"]]
    single = "[CLS] $A [SEP]"
    tokenizer.post_processor = processors.TemplateProcessing(single, f"{single} $B [SEP]", special)
    return tokenizer


@functools.cache
def bert_json():
    return texts.learn_tokenizer("bert").to_str()


def bert():
    tokenizer = Tokenizer.from_str(bert_json())
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer
