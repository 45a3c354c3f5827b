"""LoRA's files: ours in PEFT and transformers, PEFT's in ours, and checkpoints."""

import json
import shutil
import warnings

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support import models, reference
from support.saved import outcome, snapshot

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
SIZES = {"vocab_size": models.VOCAB_SIZE, "hidden_size": 24, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
IDS = torch.tensor([[5, 9, 33, 70, 8, 21]])
LABELS = ["bad", "fair", "good"]


@pytest.fixture(scope="module")
def bases(tmp_path_factory, small_bert):
    """Llama's is in bf16, and so has no masters in a run in that type."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, intermediate_size=40, tie_word_embeddings=True)
    made = {
        "llama": transformers.LlamaForCausalLM(config).bfloat16(),
        "gpt2": transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, n_positions=40)),
    }
    folders = {name: models.save_model(made[name], tmp_path_factory.mktemp(name)) for name in made}
    return folders | {"bert": small_bert}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, records):
    rows = [{"input_ids": r["input_ids"], "label": LABELS[i % 3]} for i, r in enumerate(records)]
    return models.write_records(tmp_path_factory.mktemp("data") / "labelled.jsonl", rows)


@pytest.fixture
def train(shardwright, records_file, tmp_path):
    def run(model, out="run", call=shardwright, **settings):
        usual = {"data": records_file, "steps": 4, "batch_size": 8, "micro_batch_size": 2}
        usual |= {"lr": 0.02, "precision": "fp32", "threads": 1}
        return call("train", model=model, out=tmp_path / out, **usual | settings)

    return run


@pytest.fixture
def loss_of(shardwright, records_file):
    def run(model, **settings):
        usual = {"data": records_file, "precision": "fp32", "threads": 1}
        return shardwright.json("eval", model=model, **usual | settings)["loss"]

    return run


def read_json(path):
    return json.loads(path.read_text())


def load_with_peft(adapter, auto=peft.AutoPeftModel, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return auto.from_pretrained(adapter, dtype=torch.float32, **options).eval()


def assert_merged_is_adapted(folder, adapted):
    class_name = read_json(folder / "config.json")["architectures"][0]
    merged, report = getattr(transformers, class_name).from_pretrained(
        folder, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    torch.testing.assert_close(merged(IDS).logits, adapted(input_ids=IDS).logits, atol=1e-5, rtol=0)


def save_with_peft(model, folder, **options):
    torch.manual_seed(1)
    model = peft.get_peft_model(model, peft.LoraConfig(r=3, lora_alpha=5, **options))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn(parameter.shape)
    model.save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize(
    ("family", "targets", "written"),
    [
        ("llama", ["q_proj", "1.mlp.up_proj"], {"q_proj", "1.mlp.up_proj"}),
        ("gpt2", None, {"c_attn", "c_proj", "c_fc"}),
        ("bert", None, {"query", "key", "value", "output.dense", "intermediate.dense"}),
    ],
)
def test_peft_loads_our_adapter(train, loss_of, bases, records, tmp_path, family, targets, written):
    train(bases[family], lora_rank=3, lora_targets=targets, ranks=2)
    adapter, merged = tmp_path / "run/adapter", tmp_path / "run/model"
    config = read_json(adapter / CONFIG)
    assert set(config["target_modules"]) == written
    assert (config["r"], config["lora_alpha"], config["fan_in_fan_out"]) == (3, 6, family == "gpt2")
    auto = peft.AutoPeftModel if family == "bert" else peft.AutoPeftModelForCausalLM
    adapted = load_with_peft(adapter, auto)
    assert load_file(adapter / WEIGHTS).keys() == peft.get_peft_model_state_dict(adapted).keys()
    assert_merged_is_adapted(merged, adapted)
    expected = adapted(**reference.collate(records)).loss.item()
    assert loss_of(adapter) == pytest.approx(expected, abs=1e-5)
    assert abs(loss_of(bases[family]) - expected) > 1e-3
    assert (adapter / "tokenizer.json").exists() == (family == "bert")


@pytest.mark.parametrize(("family", "targets"), [("llama", None), ("bert", "all-linear")])
def test_a_classifier_keeps_its_head_and_labels(
    shardwright, train, loss_of, bases, labelled, tmp_path, family, targets
):
    """BERT's base has no pooler, so that is the adapter's too."""
    train(bases[family], data=labelled, task="classification", lora_rank=2, lora_targets=targets)
    adapter, merged = tmp_path / "run/adapter", tmp_path / "run/model"
    head = read_json(adapter / "head_config.json")
    assert list(head["id2label"].values()) == LABELS
    adapted = load_with_peft(adapter, peft.AutoPeftModelForSequenceClassification, **head)
    assert_merged_is_adapted(merged, adapted)
    assert loss_of(adapter, data=labelled) == pytest.approx(
        loss_of(merged, data=labelled), abs=1e-5
    )
    shardwright("export", tmp_path / "run", out=tmp_path / "exported")
    assert models.read_files(tmp_path / "exported/adapter") == models.read_files(adapter)
    train(adapter, "again", data=labelled, lr=0)
    assert models.read_files(tmp_path / "again/adapter") == models.read_files(adapter)


def test_peft_saves_our_new_pooler_again(train, bases, labelled, tmp_path):
    train(bases["bert"], data=labelled, task="classification", lora_rank=2)
    adapter, auto = tmp_path / "run/adapter", peft.AutoPeftModelForSequenceClassification
    head = read_json(adapter / "head_config.json")
    load_with_peft(adapter, auto, **head).save_pretrained(tmp_path / "again")
    again = load_with_peft(tmp_path / "again", auto, **head)
    assert_merged_is_adapted(tmp_path / "run/model", again)


def test_the_adapters_tokenizer_keeps_its_class(train, bases, tmp_path):
    base = shutil.copytree(bases["bert"], tmp_path / "base")
    (base / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    train(base, lora_rank=2)
    expected, found = (
        transformers.AutoTokenizer.from_pretrained(folder)(
            ["ba", "be bi"], ["bo"] * 2, padding=True
        )
        for folder in [base, tmp_path / "run/adapter"]
    )
    assert found == expected and "token_type_ids" in found


def test_a_resume_notices_another_adapter(shardwright, train, bases, tmp_path):
    for seed in [1, 2]:
        train(bases["gpt2"], f"start-{seed}", lora_rank=2, seed=seed)
    train(tmp_path / "start-1/adapter", stop_after=2)
    message = train(tmp_path / "start-2/adapter", call=shardwright.error, resume=True)
    assert "the start of --model" in message


def test_a_base_below_a_folder_that_is_replaced(shardwright, train, bases, tmp_path):
    base = shutil.copytree(bases["gpt2"], tmp_path / "run/model/base")
    assert "as its base" in train(base, call=shardwright.error, lora_rank=2, overwrite=True)


def test_a_masked_models_adapter_goes_on_as_a_classifier(train, bases, labelled, tmp_path):
    save_with_peft(reference.load_model(bases["bert"]), tmp_path / "start")
    train(tmp_path / "start", data=labelled, task="classification")
    adapter, auto = tmp_path / "run/adapter", peft.AutoPeftModelForSequenceClassification
    adapted = load_with_peft(adapter, auto, **read_json(adapter / "head_config.json"))
    assert_merged_is_adapted(tmp_path / "run/model", adapted)


def test_added_tokens_are_trained_and_saved(train, loss_of, bases, tmp_path):
    base = shutil.copytree(bases["bert"], tmp_path / "base")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<a>", "<b>"])
    tokenizer.save_pretrained(base)
    data = models.write_records(tmp_path / "data.jsonl", models.make_records(40, len(tokenizer)))
    assert "trained whole" in train(base, data=data, lora_rank=2).stderr
    adapted = load_with_peft(tmp_path / "run/adapter")
    assert_merged_is_adapted(tmp_path / "run/model", adapted)
    assert not torch.equal(*adapted.get_input_embeddings().weight[-2:])
    expected = loss_of(tmp_path / "run/model", data=data)
    assert loss_of(tmp_path / "run/adapter", data=data) == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("vocab_size", "options"),
    [
        (None, {"target_modules": r".*\.0\..*(q|up)_proj", "use_rslora": True}),
        (None, {"target_modules": ["v_proj", "elsewhere"], "layers_to_transform": [1]}),
        (None, {"target_modules": "all-linear", "exclude_modules": ["k_proj"]}),
        (None, {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
        (models.VOCAB_SIZE + 7, {}),
    ],
)
def test_we_go_on_with_pefts(train, loss_of, bases, records, tmp_path, vocab_size, options):
    base = reference.load_model(bases["llama"])
    base.resize_token_embeddings(vocab_size, mean_resizing=False)
    model = save_with_peft(base, tmp_path / "start", task_type="CAUSAL_LM", **options)
    expected = model(**reference.collate(records)).loss.item()
    assert loss_of(tmp_path / "start") == pytest.approx(expected, abs=1e-5)

    train(tmp_path / "start", ranks=2)
    base = reference.load_model(bases["llama"])
    base.resize_token_embeddings(vocab_size, mean_resizing=False)
    adapted = peft.PeftModel.from_pretrained(base, tmp_path / "run/adapter").eval()
    assert_merged_is_adapted(tmp_path / "run/model", adapted)
    after = dict(adapted.named_parameters())
    for name, before in model.named_parameters():
        assert torch.equal(after[name], before) != before.requires_grad, name


def test_an_adapter_without_a_tokenizer_has_that_of_its_base(shardwright, bases, tmp_path):
    model = save_with_peft(reference.load_model(bases["bert"]), tmp_path / "adapter")
    merged = shutil.copytree(bases["bert"], tmp_path / "merged")
    model.merge_and_unload().save_pretrained(merged)
    for words in [
        ["tokenize"],
        ["tokenize", "--labels"],
        ["predict", "ba [MASK]", "--precision", "fp32"],
    ]:
        found = shardwright(*words, model=tmp_path / "adapter", stdin="ba be bi\n").stdout
        assert found == shardwright(*words, model=merged, stdin="ba be bi\n").stdout != ""


def test_pefts_classifier_has_as_many_labels_as_its_head(train, loss_of, bases, records, tmp_path):
    auto = transformers.AutoModelForSequenceClassification
    base = auto.from_pretrained(bases["gpt2"], num_labels=5)
    options = {"task_type": "SEQ_CLS", "fan_in_fan_out": True}
    model = save_with_peft(base, tmp_path / "start", **options)
    rows = [{"input_ids": r["input_ids"], "label": i % 5} for i, r in enumerate(records)]
    data = models.write_records(tmp_path / "data.jsonl", rows)
    batch = reference.collate(records) | {"labels": torch.tensor([row["label"] for row in rows])}
    expected = model(**batch).loss.item()
    assert loss_of(tmp_path / "start", data=data) == pytest.approx(expected, abs=1e-5)
    train(tmp_path / "start", data=data)
    head = read_json(tmp_path / "run/adapter/head_config.json")
    adapted = load_with_peft(
        tmp_path / "run/adapter", peft.AutoPeftModelForSequenceClassification, **head
    )
    assert_merged_is_adapted(tmp_path / "run/model", adapted)


def test_what_is_not_implemented_or_does_not_fit_is_named(shardwright, train, bases, tmp_path):
    start, folder = tmp_path / "start", tmp_path / "changed"
    save_with_peft(reference.load_model(bases["llama"]), start, task_type="CAUSAL_LM")
    config, weights = read_json(start / CONFIG), load_file(start / WEIGHTS)

    def refusal(changes=None, tensors=weights, **flags):
        shutil.copytree(start, folder, dirs_exist_ok=True)
        (folder / CONFIG).write_text(json.dumps(config | (changes or {})))
        save_file(tensors, folder / WEIGHTS)
        return train(folder, call=shardwright.error, **flags)

    for key, value in [
        ("use_dora", True),
        ("rank_pattern", {"q_proj": 2}),
        ("alpha_pattern", {"q_proj": 2}),
        ("bias", "all"),
        ("lora_bias", True),
        ("peft_type", "IA3"),
        ("task_type", "QUESTION_ANS"),
        ("init_lora_weights", "pissa_niter_4"),
        ("layer_replication", [[0, 1]]),
        ("trainable_token_indices", [0]),
        ("of_a_later_release", 1),
        ("target_modules", ["q_proj"]),
        ("target_modules", ["q_proj", "k_proj", "v_proj"]),
        ("modules_to_save", ["embed_tokens"]),
        ("base_model_name_or_path", str(tmp_path / "gone")),
        ("base_model_name_or_path", str(start)),
        ("base_model_name_or_path", None),
        ("lora_dropout", 1),
    ]:
        assert f'"{key}"' in refusal({key: value})
    assert "the adapter's rank" in refusal({"r": 4})
    assert "lacks model.norm.weight" in refusal({"modules_to_save": ["norm"]})
    stray = "base_model.model.model.embed_tokens.lora_embedding_A"
    assert stray in refusal(tensors=weights | {stray: torch.ones(3, 4)})
    for name in sorted(weights)[:2]:
        lacking = {key: value for key, value in weights.items() if key != name}
        assert "0.self_attn.q_proj.lora_B" in refusal(tensors=lacking)
    flags = {"lora_rank": 4, "lora_alpha": 6, "lora_dropout": 0.1, "lora_targets": "q_proj"}
    for flag, value in (flags | {"task": "classification", "from_scratch": True}).items():
        assert "--" + flag.replace("_", "-") in refusal(**{flag: value})
    (folder / WEIGHTS).rename(folder / "adapter_model.bin")
    assert "save_pretrained()" in train(folder, call=shardwright.error)
    within = shutil.copytree(bases["llama"], tmp_path / "within")
    save_file(weights, within / "model.safetensors")
    assert "merge_and_unload()" in train(within, call=shardwright.error)
    assert "random" in train("bert-tiny", call=shardwright.error, lora_rank=2)
    assert not (tmp_path / "run").exists()
    train(start, lora_rank=3, lora_alpha=5, lora_dropout=0, lora_targets=["v_proj", "q_proj"])
    again = {"call": shardwright.error, "lora_rank": 2, "overwrite": True}
    assert "as its base" in train(tmp_path / "run/model", **again)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_checkpoints_hold_the_adapter_alone(
    shardwright, train, bases, records_file, tmp_path, precision
):
    settings = {"lora_rank": 2, "ema": 0.7, "precision": precision, "save_dtype": precision}
    settings |= {"eval_data": records_file, "lora_dropout": 0.1}
    train(bases["llama"], "unbroken", **settings)
    train(bases["llama"], stop_after=2, mesh="2x2", **settings)
    train(bases["llama"], resume=True, ranks=3, **settings)
    run = tmp_path / "run"
    assert outcome(run) == outcome(tmp_path / "unbroken")

    found = shardwright.json("inspect", run, json=True)
    size = 4 * sum(tensor.numel() for tensor in load_file(run / "adapter" / WEIGHTS).values())
    parts = ["adapter", "adapter-ema", "optimizer.exp_avg", "optimizer.exp_avg_sq"]
    assert {name: part["bytes"] for name, part in found["parts"].items()} == dict.fromkeys(
        parts, size
    )
    assert found["base"]["folder"] == str(bases["llama"])
    assert str(bases["llama"]) in shardwright("inspect", run).stdout
    for suffix in ["", "-ema"]:
        flags = {"ema": bool(suffix), "save_dtype": precision, "overwrite": True}
        shardwright("export", run, out=tmp_path / "exported", **flags)
        adapter = models.read_files(run / f"adapter{suffix}")
        expected = models.read_files(run / f"model{suffix}")
        expected |= {f"adapter/{name}": content for name, content in adapter.items()}
        assert models.read_files(tmp_path / "exported") == expected


def test_another_base_is_refused(shardwright, train, bases, tmp_path):
    base = shutil.copytree(bases["gpt2"], tmp_path / "base")
    train(base, lora_rank=2, stop_after=2)
    run, moved, out = tmp_path / "run", base.rename(tmp_path / "moved"), tmp_path / "exported"
    message = shardwright.error("export", run, out=out)
    assert str(base) in message and "--model" in message

    weights = load_file(shutil.copytree(moved, base) / "model.safetensors")
    weights["transformer.wte.weight"][0, 0] += 1e-6
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    before, resume = (
        snapshot(run),
        {"call": shardwright.error, "resume": True, "allow_changes": True},
    )
    assert "not those that" in train(base, lora_rank=2, ranks=2, **resume)
    assert "not those that" in shardwright.error("export", run, out=out)
    assert "with LoRA" in train(moved, **resume)
    assert "adapter's base" in shardwright.error(
        "export", run, out=moved, model=moved, overwrite=True
    )
    assert snapshot(run) == before and not out.exists()
    shardwright("export", run, out=out, model=moved)
    train(moved, lora_rank=2, resume=True)
