"""The families beyond BERT, GPT-2 and Llama, as language models beside transformers."""

import functools
import json
import shutil

import pytest
import torch
import transformers

from support import families, models, reference
from support.command import read_metrics, weights_digest
from support.families import CONFIGS, PAD_ID, POSITIONS, VOCAB_SIZE
from support.soak import only_in_soak

PLAIN = {"no_shuffle": True, "precision": "fp32", "threads": 1, "micro_batch_size": 2}
RECIPES = {
    "sgd": {"lr": 0.05, "momentum": 0.9, "max_grad_norm": 0},
    "adamw": {"lr": 2e-3, "eps": 1e-6, "weight_decay": 0.1, "warmup_steps": 3},
}
CAUSAL = [kind for kind in CONFIGS if not families.is_masked(kind)]


def in_turns(choices):
    """Each family with one of `choices`, and in a soak test with all."""
    return [
        pytest.param(kind, choice, marks=[] if turn == index % len(choices) else [only_in_soak])
        for index, kind in enumerate(CONFIGS)
        for turn, choice in enumerate(choices)
    ]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def make(kind):
        folder = models.save_model(families.new_model(kind), tmp_path_factory.mktemp(kind))
        if kind in CAUSAL:  # only they are given text
            models.byte_tokenizer().save(str(folder / "tokenizer.json"))
        return folder

    return make


@pytest.fixture(scope="module")
def records():
    made = models.make_records(13, vocab_size=VOCAB_SIZE, max_length=24)
    ids = [i * i % VOCAB_SIZE for i in range(POSITIONS - PAD_ID - 1)]
    ids[9] = PAD_ID  # which RoBERTa's positions leave out
    return [*made, {"input_ids": ids, "labels": ids}]


@pytest.fixture(scope="module")
def data(tmp_path_factory, records):
    return models.write_records(tmp_path_factory.mktemp("families") / "records.jsonl", records)


@pytest.fixture
def train(shardwright, folder_of, data, tmp_path):
    def run(kind, name="run", **settings):
        usual = {"model": folder_of(kind), "data": data, "batch_size": 5, **PLAIN}
        shardwright("train", out=tmp_path / name, **usual | settings)
        return tmp_path / name

    return run


@pytest.fixture
def edited(folder_of, tmp_path):
    def edit(kind, changes, remove=()):
        copy = shutil.copytree(folder_of(kind), tmp_path / "edited")
        config = json.loads((copy / "config.json").read_text())
        config = {key: value for key, value in config.items() if key not in remove}
        (copy / "config.json").write_text(json.dumps(config | changes))
        return copy

    return edit


def loss_of(model, records):
    with torch.no_grad():
        return model(**reference.collate(records)).loss.item()


@pytest.mark.parametrize("optimizer", ["sgd", pytest.param("adamw", marks=only_in_soak)])
@pytest.mark.parametrize("kind", CONFIGS)
def test_twenty_steps_follow_transformers(train, folder_of, records, kind, optimizer):
    recipe = {"optimizer": optimizer, **RECIPES[optimizer], "steps": 20, "batch_size": 5}
    out = train(kind, **recipe, dropout=0)
    reference.assert_run_close(out, reference.train(folder_of(kind), records, **recipe))
    saved = json.loads((out / "model/config.json").read_text())
    assert saved["architectures"] == [type(reference.load_model(out / "model")).__name__]


@pytest.mark.parametrize(("kind", "precision"), in_turns(["bf16", "fp32", "fp16"]))
def test_ranks_recomputing_and_resuming_change_no_bit(train, kind, precision):
    settings = {"precision": precision, "dropout": 0.1, "steps": 6, "lr": 1e-3, "loss_scale": 256}
    plain = train(kind, "plain", **settings)
    train(kind, ranks=4, stop_after=2, **settings)
    train(kind, ranks=3, stop_after=4, resume=True, recompute=True, **settings)
    resumed = train(kind, ranks=2, resume=True, strategy="zero1", **settings)
    assert weights_digest(resumed) == weights_digest(plain)


@pytest.mark.parametrize("kind", ["gemma3", "modernbert"])
def test_bf16_stays_near_fp32(train, kind):
    def losses(precision):
        out = train(
            kind, precision, precision=precision, optimizer="sgd", steps=6, **RECIPES["sgd"]
        )
        return [step["loss"] for step in read_metrics(out)]

    assert losses("bf16") == pytest.approx(losses("fp32"), rel=0.01)


@pytest.mark.parametrize("kind", CONFIGS)
def test_starting_from_scratch_has_the_spread_of_transformers(train, kind):
    out = train(kind, from_scratch=True, steps=1, lr=0)
    expected = dict(families.new_model(kind).named_parameters())
    for name, ours in reference.load_model(out / "model").named_parameters():
        theirs = expected[name]
        assert ours.std().item() == pytest.approx(theirs.std().item(), rel=0.15), name
        assert ours.mean().item() == pytest.approx(theirs.mean().item(), abs=5e-3), name
        if kind.startswith("modernbert"):  # whose values are cut off
            assert ours.max().item() == pytest.approx(theirs.max().item(), rel=0.1), name


@pytest.mark.parametrize("kind", CAUSAL)
def test_predict_continues_past_the_window_as_transformers_does(shardwright, folder_of, kind):
    prompt, tokenizer = "A ship at sea", models.byte_tokenizer()
    ids = torch.tensor([tokenizer.encode(prompt).ids])
    model = reference.load_model(folder_of(kind))
    tokens = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=20, do_sample=False
    )
    with torch.no_grad():
        chances = model(tokens).logits[0, ids.shape[1] - 1 : -1].softmax(-1).amax(-1)
    result = shardwright(
        "predict", prompt, model=folder_of(kind), max_new_tokens=20, top=1, precision="fp32"
    )
    lines = [line.split() for line in result.stdout.split("\n") if line.startswith("  0.")]
    assert [tokenizer.token_to_id(line[1]) for line in lines] == tokens[0, ids.shape[1] :].tolist()
    assert [float(line[0]) for line in lines] == pytest.approx(chances.tolist(), abs=1e-3)


NEWER_KEYS = ["rope_parameters", "layer_types"]
OLDER = [
    ("qwen2", {"rope_theta": 70, "max_window_layers": 2}),
    ("qwen2", {"use_sliding_window": False}),
    ("mistral", {"sliding_window": None, "head_dim": None}),
    ("mistral", {"layer_types": ["full_attention", "sliding_attention", "full_attention"]}),
    ("phi3", {"partial_rotary_factor": 0.5, "rope_theta": 70}),
    (
        "phi3",
        {
            "partial_rotary_factor": 0.5,
            "rope_scaling": {
                "type": "su",
                "short_factor": [1, 2, 3],
                "long_factor": [4, 5, 6],
                "original_max_position_embeddings": POSITIONS,
            },
        },
    ),
    ("gemma3", {}),
    (
        "gemma3",
        {
            "sliding_window_pattern": 3,
            "rope_theta": 70,
            "rope_local_base_freq": 9,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    ("modernbert", {}),
    (
        "modernbert",
        {
            "global_attn_every_n_layers": 2,
            "global_rope_theta": 70,
            "local_rope_theta": 9,
            "local_attention": 7,
        },
    ),
]


@pytest.mark.parametrize(("kind", "changes"), OLDER, ids=[kind for kind, _ in OLDER])
def test_older_spellings(shardwright, edited, records, data, kind, changes):
    folder = edited(kind, changes, remove=NEWER_KEYS)
    figures = shardwright.json("eval", model=folder, data=data, precision="fp32")
    assert figures["loss"] == pytest.approx(
        loss_of(reference.load_model(folder), records), abs=3e-6
    )


@pytest.mark.parametrize("kind", [kind for kind in CONFIGS if "-" not in kind])
def test_absent_sizes_are_those_of_transformers(shardwright, tmp_path, kind):
    config = type(CONFIGS[kind])()
    with torch.device("meta"):
        count = families.auto_class(kind).from_config(config).num_parameters()
    (tmp_path / "config.json").write_text(json.dumps({"model_type": config.model_type}))
    assert shardwright.json("plan", "--json", model=tmp_path)["parameters"] == count


@pytest.mark.parametrize(
    ("kind", "changes", "named"),
    [
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"rope_parameters": {"rope_theta": 5.0}}, "rope_parameters"),
        ("gemma3", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, '"yarn"'),
        ("gemma3", {"sliding_window": None}, "sliding_window"),
        ("qwen2", {"layer_types": ["full_attention"]}, "layer_types"),
        ("qwen3", {"layer_types": ["linear_attention"] * 3}, "layer_types"),
        ("qwen3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("phi3", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, '"linear"'),
        (
            "phi3",
            {"rope_parameters": {"rope_type": "longrope", "short_factor": [1]}},
            "short_factor",
        ),
        ("phi3", {"rope_parameters": {"partial_rotary_factor": 0.25}}, "partial_rotary_factor"),
        ("phi3", {"auto_map": {"AutoModelForCausalLM": "mine.Phi3ForCausalLM"}}, "auto_map"),
        ("roberta", {"pad_token_id": None}, "pad_token_id"),
        ("distilbert", {"sinusoidal_pos_embds": True}, "sinusoidal_pos_embds"),
        ("modernbert", {"initializer_cutoff_factor": 1e-9}, "initializer_cutoff_factor"),
    ],
    ids=str,
)
def test_what_is_not_implemented_is_named(shardwright, edited, data, kind, changes, named):
    assert named in shardwright.error("eval", model=edited(kind, changes), data=data)


def test_longrope_ends_at_the_original_positions(shardwright, folder_of, data):
    message = shardwright.error("eval", model=folder_of("phi3"), data=data, seq_len=POSITIONS + 1)
    assert "original_max_position_embeddings" in message


def test_phi3_trains_without_the_code_that_transformers_adopted(train, edited):
    code = {"AutoModelForCausalLM": "microsoft/Phi-3-mini--modeling_phi3.Phi3ForCausalLM"}
    out = train("phi3", model=edited("phi3", {"auto_map": code}), steps=1)
    assert "auto_map" not in json.loads((out / "model/config.json").read_text())


@only_in_soak
@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
        "answerdotai/ModernBERT-base",
    ],
)
def test_real_encoder_gives_the_loss_and_words_of_transformers(shardwright, tmp_path, name):
    folder = models.hub_folder(name)
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [
        " ".join(f"On day {day} the ship sailed {day * 37} miles." for day in range(20)),
        "Thé!",
    ]
    records = []
    for ids in tokenizer(texts).input_ids:
        masked = [tokenizer.mask_token_id if i % 7 == 1 else token for i, token in enumerate(ids)]
        records.append({"input_ids": masked, "labels": ids})
    data = models.write_records(tmp_path / "data.jsonl", records)
    figures = shardwright.json("eval", model=folder, data=data, precision="fp32")
    assert figures["loss"] == pytest.approx(loss_of(model, records), abs=1e-4)

    text = f"The capital of France is {tokenizer.mask_token}."
    best = transformers.pipeline("fill-mask", model=model, tokenizer=tokenizer)(text)[0]
    result = shardwright("predict", text, model=folder, top=1, precision="fp32")
    chance, word = next(
        line.split() for line in result.stdout.split("\n") if line.startswith("  0.")
    )
    assert float(chance) == pytest.approx(best["score"], abs=1e-3)
    assert word.endswith(best["token_str"].strip())
