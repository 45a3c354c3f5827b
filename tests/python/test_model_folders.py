"""What becomes of all that a model's folder holds: heads, odd names, end tokens, other files."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE

from support import models, reference

WEIGHTS = "model.safetensors"
SPECIAL = ["<s>", "</s>", "<unk>", "<|stop|>", "<|im_end|>"]  # transformers' Llama ends on id 2
VOCAB_SIZE = len(SPECIAL) + 256
BLOCKS = {"vocab_size": VOCAB_SIZE, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES = BLOCKS | {"hidden_size": 16, "max_position_embeddings": 80}
CONFIGS = {
    "Bert": SIZES | {"intermediate_size": 24},
    "GPT2": SIZES | {"bos_token_id": 0, "eos_token_id": 1},
    "Llama": SIZES | {"intermediate_size": 24, "tie_word_embeddings": True},
}


def make(class_name, folder):
    family = next(name for name in CONFIGS if class_name.startswith(name))
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**CONFIGS[family])
    return models.save_model(getattr(transformers, class_name)(config), folder)


def read_json(path):
    return json.loads(path.read_text())


def edit_json(path, remove=(), **changes):
    kept = {key: value for key, value in read_json(path).items() if key not in remove}
    path.write_text(json.dumps(kept | changes))


def edit_weights(folder, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
    save_file(edit(tensors), folder / WEIGHTS, metadata={"format": "pt"})


def add_tokenizer(folder, special=SPECIAL, **settings):
    symbols = special + sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


@pytest.fixture
def llama(tmp_path):
    return make("LlamaForCausalLM", tmp_path / "llama")


@pytest.fixture
def train(shardwright, records_file, tmp_path):
    """Into tmp_path/run."""

    def run(model, call=shardwright, **settings):
        usual = {"data": records_file, "out": tmp_path / "run", "steps": 2, "threads": 1}
        return call("train", model=model, precision="fp32", **usual | settings)

    return run


@pytest.fixture
def evaluate(shardwright, records_file):
    def run(model, call=shardwright, **settings):
        return call("eval", model=model, data=records_file, precision="fp32", threads=1, **settings)

    return run


@pytest.mark.parametrize(
    ("class_name", "head"),
    [
        ("BertForTokenClassification", "classifier.weight"),
        ("BertForSequenceClassification", "classifier.weight"),
        ("BertForQuestionAnswering", "qa_outputs.weight"),
        ("GPT2ForSequenceClassification", "score.weight"),
        ("GPT2DoubleHeadsModel", "multiple_choice_head.summary.weight"),
        ("LlamaForSequenceClassification", "score.weight"),
    ],
)
def test_another_head_is_dropped_only_on_purpose(shardwright, train, tmp_path, class_name, head):
    folder = make(class_name, tmp_path / "model")
    task = "masked-lm" if class_name.startswith("Bert") else "causal-lm"
    message = train(folder, call=shardwright.error)
    if "Classification" in class_name:
        assert "label" in message
    else:
        assert class_name in message and f"--task {task}" in message
    assert not (tmp_path / "run").exists()
    assert head in train(folder, task=task).stderr


@pytest.mark.parametrize("name", ["BertModel", "BertForPreTraining", "GPT2Model", "LlamaModel"])
def test_a_backbone_needs_no_task_and_loses_no_tensor(train, tmp_path, name):
    folder = make(name, tmp_path / "model")
    assert "unused" not in train(folder, lr=0).stderr
    before = getattr(transformers, name).from_pretrained(folder).state_dict()
    after = getattr(transformers, name).from_pretrained(tmp_path / "run/model").state_dict()
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_dropped_tensors_are_named_whatever_the_config_says(evaluate, tmp_path):
    folder = make("BertForTokenClassification", tmp_path)
    edit_json(folder / "config.json", remove=["architectures"])
    block = {f"bert.encoder.layer.1.part{i}": torch.zeros(1) for i in range(20)}
    edit_weights(folder, lambda tensors: tensors | block)
    said = evaluate(folder).stderr
    assert "22 stored tensors" in said and "classifier.bias, classifier.weight, bert.enc" in said


@pytest.mark.parametrize(
    "wrap",
    [
        lambda name: "_orig_mod." + name,
        lambda name: "module._orig_mod." + name,
        lambda name: name.replace(".0.", ".0._checkpoint_wrapped_module._orig_mod."),
    ],
)
def test_names_from_wrappers(evaluate, llama, wrap):
    expected = evaluate(llama)
    edit_json(llama / "config.json", architectures=["FSDPLlamaForCausalLM"])
    edit_weights(llama, lambda tensors: {wrap(name): tensor for name, tensor in tensors.items()})
    result = evaluate(llama)
    assert result.stdout == expected.stdout and "warning" not in result.stderr


@pytest.mark.parametrize(
    ("class_name", "embedding"),
    [("LlamaForCausalLM", "model.embed_tokens"), ("GPT2LMHeadModel", "transformer.wte")],
)
@pytest.mark.parametrize("differs", [True, False])
def test_a_stored_head_is_tied_only_if_it_is_equal(
    train, records, tmp_path, class_name, embedding, differs
):
    folder = make(class_name, tmp_path / "model")
    head = load_file(folder / WEIGHTS)[f"{embedding}.weight"].clone()
    head[-1, -1] += differs
    edit_weights(folder, lambda tensors: tensors | {"lm_head.weight": head})
    recipe = {"optimizer": "sgd", "lr": 0.5, "max_grad_norm": 0, "steps": 3, "batch_size": 7}
    said = train(folder, no_shuffle=True, dropout=0, ranks=2, **recipe).stderr
    assert ("stay untied" in said) == differs and "unused" not in said
    assert read_json(tmp_path / "run/model/config.json")["tie_word_embeddings"] != differs
    reference.assert_run_close(tmp_path / "run", reference.train(folder, records, **recipe))


def test_an_untied_head_of_bert_is_refused(shardwright, evaluate, tmp_path):
    folder, name = make("BertForMaskedLM", tmp_path), "cls.predictions.decoder.weight"
    edit_weights(folder, lambda tensors: tensors | {name: torch.ones(VOCAB_SIZE, 16)})
    assert f"{name} differs" in evaluate(folder, call=shardwright.error)


@pytest.fixture
def short_text(tmp_path):
    (tmp_path / "text.txt").write_text("abc\n" * 8)
    return tmp_path / "text.txt"


@pytest.mark.parametrize(
    ("named", "in_config", "end_id", "warning"),
    [
        ("</s>", None, 1, None),
        ("<|stop|>", 2, 3, None),
        (None, 4, 4, None),
        (None, None, 1, "</s> (id 1), which is a guess"),
        (None, 2, 2, "<unk> (id 2), from config.json"),
    ],
)
def test_transformers_stops_on_the_end_token(
    shardwright, train, llama, short_text, tmp_path, named, in_config, end_id, warning
):
    tokenizer = add_tokenizer(llama, **({"eos_token": named} if named else {}))
    edit_json(llama / "config.json", eos_token_id=in_config)
    if in_config is None:
        edit_json(llama / "config.json", remove=["eos_token_id"])
        (llama / "generation_config.json").unlink()
    said = train(llama, data=short_text, steps=60, lr=0.03).stderr
    assert warning in said if warning else "names no end token" not in said

    saved = tmp_path / "run/model"
    assert read_json(saved / "config.json")["eos_token_id"] == end_id
    ids = tokenizer.encode("abc").ids
    generated = reference.load_model(saved).generate(torch.tensor([ids[:1]]), max_new_tokens=9)
    assert generated.tolist() == [[*ids, end_id]]
    assert shardwright("predict", "a", model=saved).stdout == "abc\n"


def test_an_end_token_that_cannot_be_guessed(shardwright, train, llama, short_text):
    add_tokenizer(llama, special=["<a>", "<b>", "<unk>"])
    edit_json(llama / "config.json", remove=["eos_token_id"])
    assert "set eos_token" in train(llama, call=shardwright.error, data=short_text)


def test_generation_settings_and_templates_are_carried_over(train, llama, tmp_path):
    add_tokenizer(llama, eos_token="</s>")
    files = {
        "generation_config.json": b'{"do_sample": true, "top_p": 0.9, "eos_token_id": [4, 1]}',
        "chat_template.jinja": b"{{ messages }}",
        "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
        "tokenizer.model": b"\n\x0e\0\xff",
    }
    models.write_files(llama, files | {"additional_chat_templates/odd name.jinja": b""})
    assert "odd name.jinja is not carried over" in train(llama).stderr
    assert files.items() <= models.read_files(tmp_path / "run/model").items()

    edit_json(llama / "generation_config.json", eos_token_id=[2, 4])
    edit_json(llama / "config.json", eos_token_id=[2, 4])
    train(llama, overwrite=True)
    assert read_json(tmp_path / "run/model/config.json")["eos_token_id"] == [1, 4]
    saved = transformers.GenerationConfig.from_pretrained(tmp_path / "run/model")
    assert (saved.top_p, saved.eos_token_id) == (0.9, [1, 4])


def test_a_sentence_model_stays_whole_across_a_resume(train, tmp_path):
    folder = make("BertModel", tmp_path / "model")
    files = models.add_sentence_modules(folder)
    train(folder, ema=0.5, stop_after=1, ranks=2, status=None)
    assert "Resuming" in train(folder, ema=0.5, resume=True).stderr
    for saved in [tmp_path / "run/model", tmp_path / "run/model-ema"]:
        assert files.items() <= models.read_files(saved).items()
        pooler = transformers.AutoModel.from_pretrained(saved).pooler.dense.weight
        assert torch.equal(pooler, load_file(folder / WEIGHTS)["pooler.dense.weight"])


def test_an_export_carries_over_as_much(shardwright, train, tmp_path):
    folder, run = make("BertModel", tmp_path / "model"), tmp_path / "run"
    models.add_sentence_modules(folder)
    train(folder, ema=0.5, ranks=3)
    shutil.rmtree(folder)
    out = tmp_path / "exported"
    for name, ema in [("model", False), ("model-ema", True)]:
        shardwright("export", run, out=out, ema=ema, overwrite=ema)
        assert models.read_files(out) == models.read_files(run / name)
    (out / "2_Dense/pytorch_model.bin").touch()
    assert "2_Dense" in shardwright.error("export", run, out=out, overwrite=True)


def test_the_end_token_is_in_a_checkpoint_and_no_bar_to_resuming(
    shardwright, train, llama, short_text, tmp_path
):
    add_tokenizer(llama, eos_token="</s>")
    train(llama, data=short_text, stop_after=1, status=None)
    shardwright("export", tmp_path / "run", out=tmp_path / "exported")
    assert read_json(tmp_path / "exported/config.json")["eos_token_id"] == 1
    assert read_json(tmp_path / "exported/generation_config.json")["eos_token_id"] == [1]
    assert "Resuming" in train(llama, data=short_text, resume=True).stderr


def add_tokens(folder):
    tokenizer = add_tokenizer(folder, eos_token="</s>", mask_token="<unk>")
    tokenizer.add_tokens([f"<tool{number}>" for number in range(40)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer.get_vocab_size()


@pytest.mark.parametrize("class_name", ["LlamaForCausalLM", "GPT2LMHeadModel", "BertForMaskedLM"])
def test_added_tokens_get_rows(shardwright, train, tmp_path, class_name):
    folder, is_llama = make(class_name, tmp_path / "model"), class_name.startswith("Llama")
    if is_llama:
        edit_json(folder / "config.json", tie_word_embeddings=False)
        edit_weights(
            folder, lambda tensors: tensors | {"lm_head.weight": torch.rand(VOCAB_SIZE, 16)}
        )
    count = add_tokens(folder)
    records = models.make_records(14, vocab_size=count)
    data = models.write_records(tmp_path / "added.jsonl", records)
    assert "resize_token_embeddings" in shardwright.error("eval", model=folder, data=data)

    model = reference.load_model(folder)
    model.resize_token_embeddings(count, mean_resizing=False)
    for weights in model.parameters():
        if len(weights) == count:
            weights.data[VOCAB_SIZE:] = weights.data[:VOCAB_SIZE].mean(0)
    model.save_pretrained(tmp_path / "grown")
    recipe = {"optimizer": "sgd", "lr": 0.5, "steps": 3, "batch_size": 7}
    settings = {"data": data, "no_shuffle": True, "dropout": 0, "micro_batch_size": 2} | recipe
    said = train(folder, ranks=4, stop_after=1, **settings).stderr
    assert f"grows from {VOCAB_SIZE} to {count}" in said
    train(folder, ranks=2, resume=True, **settings)
    expected = reference.train(tmp_path / "grown", records, **recipe)
    reference.assert_run_close(tmp_path / "run", expected)
    assert reference.load_model(tmp_path / "run/model").config.vocab_size == count
    frozen = {"freeze": next(model.named_parameters())[0], "out": tmp_path / "frozen"}
    assert "stay alike" in train(folder, **frozen, **settings).stderr
    train(folder, out=tmp_path / "alone", **settings)
    assert models.read_files(tmp_path / "alone/model") == models.read_files(tmp_path / "run/model")


def test_an_added_mask_token_gets_a_row(shardwright, small_bert, text_file, tmp_path):
    from transformers import AutoTokenizer

    folder = shutil.copytree(small_bert, tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"mask_token": "<blank>"})
    tokenizer.save_pretrained(folder)
    said = shardwright("train", model=folder, data=text_file, out=tmp_path / "run", steps=2).stderr
    assert f"grows from {tokenizer.mask_token_id} to {len(tokenizer)}" in said


def test_added_tokens_that_the_data_lacks_change_nothing(shardwright, train, llama, tmp_path):
    train(llama, out=tmp_path / "before")
    add_tokens(llama)
    assert "the embedding stays as it is" in train(llama).stderr
    saved = (tmp_path / "run/model" / WEIGHTS).read_bytes()
    assert saved == (tmp_path / "before/model" / WEIGHTS).read_bytes()
    assert "resize_token_embeddings" in shardwright.error("predict", "<tool3>", model=llama)
    sample = shardwright.json("tokenize", model=llama, labels=True, stdin="<tool3>\n")
    assert sample["input_ids"][0] == VOCAB_SIZE + 3


def test_a_head_for_other_labels_is_refused_or_made_anew(shardwright, train, tmp_path):
    folder = make("BertForSequenceClassification", tmp_path / "model")
    edit_json(folder / "config.json", id2label=dict(enumerate("abc")))
    records = [{"input_ids": [5, 6 + i], "label": "abc"[i % 3]} for i in range(6)]
    data = models.write_records(tmp_path / "labelled.jsonl", records)
    message = train(folder, data=data, call=shardwright.error)
    assert "classifier.weight has shape [2, 16]" in message and "--new-head" in message
    said = train(folder, data=data, new_head=True).stderr
    assert "2 tensors start afresh: classifier.weight, classifier.bias" in said


def test_a_run_is_not_taken_for_its_model(shardwright, train, evaluate, llama, tmp_path):
    train(llama)
    run, checkpoint = tmp_path / "run", tmp_path / "run/checkpoints/step-000002"
    assert f"its model is {run}/model" in evaluate(run, call=shardwright.error)
    shutil.rmtree(run / "model")
    for given, advised in [(checkpoint,) * 2, (checkpoint.parent,) * 2, (run, run)]:
        assert f"export {advised} --out" in evaluate(given, call=shardwright.error)
    offline = {"env": {"HF_HUB_OFFLINE": "1"}, "cwd": tmp_path}
    assert "export run --out" in evaluate("run/model", call=shardwright.error, **offline)
    shardwright("plan", model=checkpoint)
