"""Classification of texts, pairs and tokens, and regression, against transformers."""

import csv
import json
import random

import numpy
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support import models, reference, saved
from support.command import read_metrics, weights_digest
from support.models import NO_LABEL, WORDS
from support.soak import SOAK

SIZES = {
    "vocab_size": models.VOCAB_SIZE,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 40,
    "pad_token_id": 0,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
DECODER = {"intermediate_size": 28, "num_key_value_heads": 1, "head_dim": 12}
FAMILIES = {
    "bert": {"intermediate_size": 28},
    "roberta": {"intermediate_size": 28},
    "distilbert": {"hidden_dim": 28},
    "modernbert": {
        "intermediate_size": 28,
        "local_attention": 8,
        "cls_token_id": 2,
        "sep_token_id": 3,
    },
    "gpt2": {},
    "llama": DECODER,
    "qwen2": DECODER,
    "qwen3": DECODER,
    "mistral": DECODER | {"sliding_window": 5},
    "phi3": DECODER,
    "gemma3_text": DECODER | {"sliding_window": 5},
}
CLASSES = {
    "texts": transformers.AutoModelForSequenceClassification,
    "values": transformers.AutoModelForSequenceClassification,
    "tokens": transformers.AutoModelForTokenClassification,
}
NAMES = ["bad", "good", "so-so"]
TAGS = ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"]
EXACT = {"no_shuffle": True, "dropout": 0, "precision": "fp32"}


def make_classifier(folder, family, kind, **changes):
    names = {"texts": NAMES, "values": ["LABEL_0"], "tokens": TAGS}[kind]
    options = SIZES | FAMILIES[family] | changes | {"id2label": dict(enumerate(names))}
    config = transformers.AutoConfig.for_model(family, **options)
    if type(config) not in CLASSES[kind]._model_mapping:
        pytest.skip("transformers has no such head")
    torch.manual_seed(0)
    models.save_model(CLASSES[kind].from_config(config), folder)
    vocabulary = {token: index for index, token in enumerate(models.SPECIAL_TOKENS + WORDS)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


def make_records(kind, count, has_types):
    rng = random.Random(1)
    records = []
    for _ in range(count):
        ids = [rng.randrange(1, models.VOCAB_SIZE) for _ in range(rng.randint(2, 20))]
        record = {"input_ids": ids}
        if kind == "tokens":
            record["labels"] = [rng.randrange(5) if rng.random() < 0.7 else NO_LABEL for _ in ids]
        else:
            record["label"] = rng.randrange(3) if kind == "texts" else rng.uniform(-1, 2)
        if has_types:
            start = rng.randint(1, len(ids))
            record["token_type_ids"] = [int(i >= start) for i in range(len(ids))]
        records.append(record)
    return records


def collate(records):
    batch = reference.collate(records)
    if "label" in records[0]:
        batch["labels"] = torch.tensor([record["label"] for record in records])
    if "token_type_ids" in records[0]:
        types = [{"input_ids": record["token_type_ids"]} for record in records]
        batch["token_type_ids"] = reference.collate(types)["input_ids"]
    return batch


def load(kind, folder):
    model, report = CLASSES[kind].from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return model.eval()


CASES = [(family, kind, {}) for family in FAMILIES for kind in ("texts", "tokens")]
CASES += [(family, "values", {}) for family in (FAMILIES if SOAK else ("bert", "llama"))]
CASES += [("modernbert", "texts", {"classifier_pooling": "mean"})]


@pytest.mark.parametrize(("family", "kind", "changes"), CASES)
def test_training_follows_transformers(shardwright, tmp_path, family, kind, changes):
    folder = make_classifier(tmp_path / "start", family, kind, **changes)
    records = make_records(kind, 30, has_types=family == "bert" and kind != "tokens")
    data = models.write_records(tmp_path / "data.jsonl", records)
    model, losses = load(kind, folder), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for step in range(20):
        loss = model(**collate(records[step % 5 * 6 :][:6])).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    settings = {"optimizer": "sgd", "lr": 0.02, "momentum": 0, "weight_decay": 0}
    settings |= {"schedule": "constant", "max_grad_norm": 0, "steps": 20, "batch_size": 6}
    out = tmp_path / "run"
    shardwright("train", model=folder, data=data, out=out, micro_batch_size=4, **settings, **EXACT)
    assert [step["loss"] for step in read_metrics(out)] == pytest.approx(losses, abs=1e-4)
    trained = load(kind, out / "model").state_dict()
    torch.testing.assert_close(trained, model.state_dict(), rtol=0, atol=1e-4)


SPREAD = [("bert", "texts"), ("gpt2", "values"), ("distilbert", "tokens"), ("modernbert", "texts")]


@pytest.mark.parametrize(("family", "kind"), [case[:2] for case in CASES] if SOAK else SPREAD)
def test_same_bytes_on_any_ranks_and_after_a_resume(shardwright, tmp_path, family, kind):
    changes = {"classifier_pooling": "mean"} if family == "modernbert" else {}
    folder = make_classifier(tmp_path / "start", family, kind, **changes)
    data = models.write_records(tmp_path / "data.jsonl", make_records(kind, 40, False))
    settings = {"model": folder, "data": data, "steps": 6, "batch_size": 8, "micro_batch_size": 2}
    settings |= {"dropout": 0.2, "eval_fraction": 0.2, "eval_every": 2, "new_head": True}
    shardwright("train", out=tmp_path / "one", **settings)
    for ranks in (2, 4):
        shardwright("train", out=tmp_path / str(ranks), ranks=ranks, **settings)
        assert saved.outcome(tmp_path / str(ranks)) == saved.outcome(tmp_path / "one")
    shardwright("train", out=tmp_path / "cut", ranks=2, stop_after=3, status=None, **settings)
    shardwright("train", out=tmp_path / "cut", ranks=3, resume=True, **settings)
    assert saved.outcome(tmp_path / "cut") == saved.outcome(tmp_path / "one")
    shardwright("export", tmp_path / "cut/checkpoints/step-000006", out=tmp_path / "cut/exported")
    assert weights_digest(tmp_path / "cut", "exported") == weights_digest(tmp_path / "one")


def entities(tags):
    """Each (type, start, end), where an I- tag that follows nothing of its type starts one too."""
    found = []
    for i, tag in enumerate(tags):
        if tag.startswith("I-") and found and found[-1][::2] == (tag[2:], i):
            found[-1] = (*found[-1][:2], i + 1)
        elif tag != "O":
            found.append((tag[2:], i, i + 1))
    return found


def f1(labelled, predicted):
    return 2 * len(labelled & predicted) / (len(labelled) + len(predicted))


@pytest.mark.parametrize("kind", CLASSES)
def test_evaluation_scores(shardwright, tmp_path, kind):
    folder = make_classifier(tmp_path / "start", "bert", kind, initializer_range=0.5)
    records = make_records(kind, 60, False)
    data = models.write_records(tmp_path / "data.jsonl", records)
    figures = shardwright.json("eval", model=folder, data=data, ranks=3, precision="fp32")
    batch = collate(records)
    with torch.no_grad():
        result = load(kind, folder)(**batch)
    labels, predictions = batch["labels"], result.logits.argmax(-1)
    expected = {"loss": result.loss.item()}
    if kind == "values":
        expected["pearson"] = numpy.corrcoef(result.logits[:, 0], labels)[0, 1]
    elif kind == "texts":
        sets = [[set(numpy.flatnonzero(x == c)) for x in (labels, predictions)] for c in range(3)]
        expected["f1"] = numpy.mean([f1(*pair) for pair in sets])
    else:
        sets = [
            {
                (i, entity)
                for i, row in enumerate(rows)
                for entity in entities([TAGS[tag] for tag in row[labels[i] != NO_LABEL]])
            }
            for rows in (labels, predictions)
        ]
        expected["f1"] = f1(*sets)
    if kind != "values":
        expected["accuracy"] = (predictions == labels)[labels != NO_LABEL].float().mean().item()
    assert 0 not in expected.values()
    assert figures.keys() - {"tokens", "labels", "samples"} == expected.keys()
    assert {key: figures[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_a_class_that_spoils_the_entities_is_named(shardwright, tmp_path):
    folder = make_classifier(tmp_path / "start", "bert", "tokens")
    data = models.write_records(tmp_path / "data.jsonl", make_records("tokens", 4, False))
    assert "whole entities" not in shardwright("eval", model=folder, data=data).stderr
    names = [*TAGS[:-1], "[PAD]"]
    edit_config(folder, id2label=dict(enumerate(names)), label2id=None)
    assert '"[PAD]" is no tag' in shardwright("eval", model=folder, data=data).stderr


def write_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_reviews(path, count=90, names=NAMES):
    """The first word gives the label away."""
    rng = random.Random(2)
    rows = [
        (" ".join([WORDS[i % len(names)], *rng.sample(WORDS[9:], 3)]), names[i % len(names)])
        for i in range(count)
    ]
    return write_table(path, ["text", "label"], rows)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return models.make_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def trained(shardwright, bert, tmp_path_factory):
    out = tmp_path_factory.mktemp("reviews")
    settings = {"task": "classification", "epochs": 12, "lr": 3e-3, "batch_size": 8}
    data = write_reviews(out / "data.csv")
    said = shardwright(
        "train", model=bert, data=data, out=out / "run", eval_fraction=0.2, **settings
    )
    assert "3 labels: bad, good, so-so" in said.stdout + said.stderr
    return out / "run"


def test_a_language_model_learns_a_table_and_the_pipeline_agrees(shardwright, trained):
    last = read_metrics(trained, "eval")[-1]
    assert (last["samples"], last["accuracy"], last["f1"]) == (18, 1, 1)
    load("texts", trained / "model")
    pipeline = transformers.pipeline("text-classification", str(trained / "model"), top_k=None)
    for texts in [["ba to ke"], ["be to ke"], ["bi zu", "ma re"]]:
        asked = dict(zip(["text", "text_pair"], texts, strict=False))
        (expected,) = pipeline([asked])
        lines = shardwright("predict", *texts, model=trained / "model", top=3, precision="fp32")
        label, *rest = lines.stdout.splitlines()
        assert label == expected[0]["label"]
        found = {line.split()[1]: float(line.split()[0]) for line in rest}
        assert found == pytest.approx({e["label"]: e["score"] for e in expected}, abs=2e-4)


def test_other_labels_need_a_new_head(shardwright, trained, tmp_path):
    data = write_reviews(tmp_path / "other.csv", names=["x", "y", "z"])
    settings = {"model": trained / "model", "data": data, "out": tmp_path / "run", "steps": 1}
    message = shardwright.error("train", **settings)
    assert "other.csv" in message and '"x"' in message and "--new-head" in message
    shardwright("train", new_head=True, lr=1e-9, **settings)
    config = json.loads((tmp_path / "run/model/config.json").read_text())
    assert config["label2id"] == {"x": 0, "y": 1, "z": 2}
    old, new = (load_file(run / "model/model.safetensors") for run in (trained, tmp_path / "run"))
    changed = {name for name in old if not torch.allclose(old[name], new[name], atol=1e-6)}
    assert changed == {"classifier.weight", "classifier.bias"}


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_new_head_replaces_one_for_several_labels_at_once(shardwright, tmp_path):
    folder = make_classifier(tmp_path / "start", "bert", "texts")
    edit_config(folder, problem_type="multi_label_classification")
    settings = {"model": folder, "data": write_reviews(tmp_path / "data.csv"), "steps": 1}
    assert "problem_type" in shardwright.error("train", out=tmp_path / "run", **settings)
    shardwright("train", out=tmp_path / "run", new_head=True, **settings)
    assert load("texts", tmp_path / "run/model").config.problem_type.startswith("single_label")


def test_evaluation_takes_a_stored_head_that_the_config_does_not_name(shardwright, tmp_path):
    folder = make_classifier(tmp_path / "start", "bert", "texts")
    settings = {"model": folder, "data": write_reviews(tmp_path / "data.csv")}
    expected = shardwright.json("eval", **settings)
    edit_config(folder, architectures=["BertForMaskedLM"])
    assert shardwright.json("eval", task="classification", **settings) == expected


def test_evaluation_says_that_a_language_model_has_no_labels(shardwright, bert, tmp_path):
    data = write_reviews(tmp_path / "data.csv")
    message = shardwright.error("eval", model=bert, data=data, task="classification")
    assert "not trained for this --task" in message


def test_the_tags_of_words_are_not_taken_for_labels_of_texts(shardwright, tmp_path):
    folder = make_classifier(tmp_path, "modernbert", "tokens")
    said = shardwright("predict", "ba", model=folder, task="classification").stderr
    assert "afresh: classifier.weight" in said


def test_a_held_out_label_that_training_lacks_is_refused(shardwright, bert, tmp_path):
    data = write_reviews(tmp_path / "train.csv", names=NAMES[:2])
    held_out = write_reviews(tmp_path / "test.csv")
    settings = {"task": "classification", "out": tmp_path / "run", "ranks": 2}
    message = shardwright.error("train", model=bert, data=data, eval_data=held_out, **settings)
    assert "test.csv" in message and "so-so" in message and "--new-head" not in message


def test_real_numbers_make_a_regression(shardwright, bert, tmp_path):
    rows = [(WORDS[i], WORDS[i + 1], i / 7) for i in range(20)]
    data = write_table(tmp_path / "sts.csv", ["sentence1", "sentence2", "score"], rows)
    settings = {"task": "classification", "label_column": "score", "precision": "fp32"}
    shardwright("train", model=bert, data=data, out=tmp_path / "run", **settings)
    folder = tmp_path / "run/model"
    inputs = transformers.AutoTokenizer.from_pretrained(folder)("ba", "be", return_tensors="pt")
    said = shardwright("predict", "ba", "be", model=folder, precision="fp32").stdout
    assert float(said) == pytest.approx(load("values", folder)(**inputs).logits.item(), abs=1e-5)


@pytest.mark.parametrize(("count", "fraction", "held"), [(100, 0.07, 7), (9, 0.5, 5), (7, 0.8, 6)])
def test_eval_fraction_parts_the_data(shardwright, bert, tmp_path, count, fraction, held):
    """A label of its own marks each record, and a rate of nearly 0 makes its loss tell it apart."""
    records = [{"input_ids": [1 + i, 7], "labels": [i, NO_LABEL]} for i in range(count)]
    data = models.write_records(tmp_path / "data.jsonl", records)
    with torch.no_grad():
        model = reference.load_model(bert)
        losses = [model(**reference.collate([record])).loss.item() for record in records]
    settings = {"batch_size": 1, "epochs": 1, "lr": 1e-30, "eval_fraction": fraction, **EXACT}
    shardwright("train", model=bert, data=data, out=tmp_path / "run", **settings)
    seen = [step["loss"] for step in read_metrics(tmp_path / "run")]
    (evaluation,) = read_metrics(tmp_path / "run", "eval")
    left = iter(losses)
    assert all(any(abs(loss - other) < 1e-5 for other in left) for loss in seen)
    assert (len(seen), evaluation["samples"]) == (count - held, held)
    assert sum(seen) + held * evaluation["loss"] == pytest.approx(sum(losses), abs=1e-3)


def test_eval_fraction_must_leave_something(shardwright, bert, tmp_path):
    data = models.write_records(tmp_path / "data.jsonl", models.make_records(1))
    settings = {"model": bert, "data": data, "out": tmp_path / "run", "eval_fraction": 0.1}
    assert "leaves none" in shardwright.error("train", **settings)


def test_a_head_that_the_family_lacks_is_refused(shardwright, bert):
    assert "no head that continues" in shardwright.error(
        "predict", "ba", model=bert, task="causal-lm"
    )


def test_a_classifier_writes_no_tokens(shardwright, trained):
    message = shardwright.error("predict", "ba", model=trained / "model", max_new_tokens=3)
    assert "--max-new-tokens" in message


def test_only_a_classifier_of_texts_takes_a_pair(shardwright, bert):
    assert "quotes" in shardwright.error("predict", "ba", "[MASK]", model=bert)


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_predict_tokenizes_words_as_training_does(shardwright, tmp_path, family):
    """These tokenizers give a word other tokens after a space."""
    sizes = {"vocab_size": 300, "initializer_range": 0.5}
    folder = make_classifier(tmp_path / "start", family, "tokens", **sizes)
    if family == "roberta":
        symbols = ["<pad>", "<unk>", "<s>", "</s>", "<mask>", *"abek,Ġ", "Ġb"]
        vocab = {symbol: index for index, symbol in enumerate(symbols)}
        tokenizer = transformers.RobertaTokenizer(vocab=vocab, merges=[("Ġ", "b")])
    else:
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=models.byte_tokenizer())
    tokenizer.save_pretrained(folder)
    records = [{"tokens": ["ba", "ke", "be"], "ner_tags": TAGS[:3]}]
    data = models.write_records(tmp_path / "data.jsonl", records)
    shardwright("train", model=folder, data=data, out=tmp_path / "run", lr=0)
    folder = tmp_path / "run/model"
    shardwright("export", tmp_path / "run", out=tmp_path / "exported")
    assert models.read_files(tmp_path / "exported") == models.read_files(folder)

    sample = shardwright.json("tokenize", data, model=folder, labels=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = "ba ke be" if family == "roberta" else records[0]["tokens"]
    inputs = tokenizer(text, is_split_into_words=family != "roberta", truncation=True)
    assert inputs["input_ids"] == sample["input_ids"]
    logits = load("tokens", folder)(torch.tensor([sample["input_ids"]])).logits[0]
    scores, tags = logits[torch.tensor(sample["labels"]) != NO_LABEL].softmax(-1).max(-1)
    said = shardwright("predict", " ba ke  be", model=folder, top=1, precision="fp32").stdout
    assert said.split()[::4] == records[0]["tokens"]
    assert said.split()[1::4] == [TAGS[tag] for tag in tags]
    assert [float(word) for word in said.split()[2::4]] == pytest.approx(scores.tolist(), abs=2e-4)
    said = shardwright("predict", "ke, ba", model=folder).stdout
    assert said.split()[::2] == ["ke", ",", "ba"]
    if family == "modernbert":
        said = shardwright("predict", "Việt भारत 서울 東京", model=folder).stdout
        assert said.split()[::2] == ["Việt", "भारत", "서울", "東", "京"]


@pytest.mark.parametrize("kind", ["texts", "tokens"])
def test_predict_names_a_token_that_the_classifier_lacks(shardwright, tmp_path, kind):
    folder = make_classifier(tmp_path, "bert", kind, vocab_size=20)
    assert "token zu is outside" in shardwright.error("predict", "ba zu", model=folder)


@pytest.mark.hub
def test_the_real_bert_for_named_entities(shardwright):
    name, text = "dslim/bert-base-NER", "Wolfgang flew from Kyoto to Reykjavik, for Siemens."
    pipeline = transformers.pipeline("ner", name, ignore_labels=[])
    firsts = [token for token in pipeline(text) if not token["word"].startswith("##")]
    lines = shardwright("predict", text, model=name, top=1, precision="fp32").stdout.splitlines()
    words, labels = zip(*(line.split("\t") for line in lines[::2]), strict=True)
    assert list(words) == text.replace(",", " ,").replace(".", " .").split()
    assert list(labels) == [token["entity"] for token in firsts]
    scores = [float(line.split()[0]) for line in lines[1::2]]
    assert scores == pytest.approx([token["score"] for token in firsts], abs=2e-4)
