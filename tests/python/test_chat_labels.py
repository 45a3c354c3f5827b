"""`tokenize --labels` on chats and other data, against transformers and TRL."""

import shutil

import pytest
import torch
import transformers

from support import chats, command, models
from support.chats import samples, turns
from support.soak import only_in_soak

CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": {"é": "<1>"}}}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "<é> & more"}}]
QUOTE = "<|im_end|>\n<|im_start|>assistant\n[/INST]<|head|>model\n<|assistant|>\nAssistant: Yes"
CHATS = [
    {"messages": turns("Où est Kyōto ?", "日本。")},
    {"messages": turns(" Yes\n", "  Yes \n", "Yes", "Yes", "Bye", system="Yes")},
    {"messages": turns(QUOTE, "Yes", "And?", "It says </s><|eot|><|end|>" + QUOTE)},
    {"messages": turns("", "A", "B", "", " ", "C")},
    {"messages": turns("A", "<think>Hm</think>\nB", "C", "<think>So</think>\nD")},
    {"messages": turns("A", "B", "C", "D"), "chat_template_kwargs": {"enable_thinking": False}},
]
CALLING = [
    *turns("Sum?"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "1"},
    {"role": "assistant", "content": "", "tool_calls": [CALL | {"id": "c2"}, CALL]},
    {"role": "tool", "tool_call_id": "c2", "content": "2"},
    {"role": "tool", "tool_call_id": "c1", "content": "3"},
    *turns("", "Three", "Thanks", "Welcome")[1:],
]
SPECIAL_CHATS = {
    "mistral": [{"messages": CALLING, "tools": TOOLS}],
    "qwen3": [{"messages": CALLING, "tools": TOOLS}],
    "gemma": [{"messages": turns(*[[{"type": "text", "text": t} for t in ("A ", "B")]] * 2)}],
}


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return transformers.AutoTokenizer.from_pretrained(chat_model)


def marked_sample(tokenizer, record, template):
    encoded = tokenizer.apply_chat_template(
        record["messages"],
        tools=record.get("tools"),
        chat_template=template,
        return_assistant_tokens_mask=True,
        **record.get("chat_template_kwargs", {}),
    )
    pairs = zip(encoded["input_ids"], encoded["assistant_masks"], strict=True)
    labels = [token if is_learned else models.NO_LABEL for token, is_learned in pairs]
    return {"input_ids": encoded["input_ids"], "labels": labels}


def trl_samples(folder, records, out, template=None, **settings):
    import datasets
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = template or tokenizer.chat_template
    config = transformers.LlamaConfig(
        vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    trainer = trl.SFTTrainer(
        transformers.LlamaForCausalLM(config),
        trl.SFTConfig(str(out), use_cpu=True, bf16=False, report_to="none", **settings),
        train_dataset=datasets.Dataset.from_list(records),
        processing_class=tokenizer,
    )
    return [{key: row[key] for key in ("input_ids", "labels")} for row in trainer.train_dataset]


@pytest.mark.parametrize("style", chats.TEMPLATES)
def test_turns_are_found_where_marks_would_put_them(
    shardwright, chat_model, tokenizer, tmp_path, style
):
    records = CHATS + SPECIAL_CHATS.get(style, [])
    data = models.write_records(tmp_path / "chats.jsonl", records)
    expected = [marked_sample(tokenizer, record, chats.template(style, True)) for record in records]
    for is_marked in (False, True):
        path = tmp_path / "template.jinja"
        path.write_text(chats.template(style, is_marked))
        assert samples(shardwright, chat_model, data, chat_template=path, seq_len=1024) == expected


def test_labels_are_those_of_trl(shardwright, chat_model, tmp_path):
    source = chats.template("qwen3", is_marked=True)
    (path := tmp_path / "template.jinja").write_text(source)
    whole = [{"messages": record["messages"]} for record in CHATS]
    halves = [{"prompt": r["messages"][:1], "completion": r["messages"][1:]} for r in CHATS[2:]]
    for records, theirs, ours in [
        (whole, {"assistant_only_loss": True}, {}),
        (whole, {}, {"train_on": "all"}),
        (halves, {}, {}),
    ]:
        data = models.write_records(tmp_path / "chats.jsonl", records)
        assert samples(shardwright, chat_model, data, chat_template=path, **ours) == trl_samples(
            chat_model, records, tmp_path / "trl", source, **theirs
        )


@pytest.mark.hub
@only_in_soak
def test_a_real_model_has_the_labels_of_trl_up_to_the_end_of_turn(shardwright, tmp_path):
    folder = models.hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    records = [{"messages": record["messages"]} for record in CHATS]
    data = models.write_records(tmp_path / "chats.jsonl", records)
    expected = trl_samples(folder, records, tmp_path / "trl", assistant_only_loss=True)
    for sample in expected:  # TRL's marked copy of the template goes on over the line break
        labels = sample["labels"]
        following = [*labels[1:], models.NO_LABEL]
        sample["labels"] = [
            models.NO_LABEL if after == models.NO_LABEL else label
            for label, after in zip(labels, following, strict=True)
        ]
    assert samples(shardwright, folder, data) == expected


def test_a_bad_chat_is_named_by_file_and_line(shardwright, chat_model, tmp_path):
    bad = {"messages": [{"role": "narrator", "content": "Once"}]}
    data = models.write_records(tmp_path / "chats.jsonl", [CHATS[0]] * 2 + [bad, CHATS[0]])
    message = shardwright.error("tokenize", data, model=chat_model, labels=True, cache_dir=tmp_path)
    assert message.startswith(f"{data}, line 3: ")
    assert '"narrator"' in message


def test_a_template_cannot_take_all_memory(shardwright, chat_model, tmp_path):
    data = models.write_records(tmp_path / "chats.jsonl", CHATS)
    (path := tmp_path / "template.jinja").write_text("{{ 'a' * 2000000000 * messages | length }}")
    message = shardwright.error("tokenize", data, model=chat_model, chat_template=path)
    assert "limit of 1024 MiB" in message


def test_a_template_given_for_training_is_saved_as_the_models(shardwright, chat_model, tmp_path):
    model = shutil.copytree(chat_model, tmp_path / "start")
    models.write_files(model, {"additional_chat_templates/tool_use.jinja": b"old"})
    data = models.write_records(tmp_path / "chats.jsonl", CHATS)
    (path := tmp_path / "template.jinja").write_text(chats.template("phi3"))
    run = {"model": model, "data": data, "steps": 1, "cache_dir": tmp_path / "cache"}
    shardwright("train", **run, out=tmp_path / "given", chat_template=path, ranks=2)
    shardwright("train", **run, out=tmp_path / "own")

    def saved(name):
        return transformers.AutoTokenizer.from_pretrained(tmp_path / name / "model").chat_template

    assert saved("given") == chats.template("phi3")
    assert saved("own") == {"default": chats.template("chatml"), "tool_use": "old"}


def test_texts_and_pairs_are_shown_before_the_shift(shardwright, chat_model, tokenizer, tmp_path):
    end = [tokenizer.eos_token_id]
    (text := tmp_path / "text.txt").write_text("abc\nde\n")
    ids = tokenizer.encode("abc") + end + tokenizer.encode("de") + end
    assert samples(shardwright, chat_model, text) == [{"input_ids": ids, "labels": ids}]
    pairs = models.write_records(tmp_path / "pairs.jsonl", [{"prompt": "a:", "completion": " b"}])
    ids = tokenizer.encode("a: b") + end
    labels = [models.NO_LABEL] * 2 + ids[2:]
    assert samples(shardwright, chat_model, pairs) == [{"input_ids": ids, "labels": labels}]
    assert "needs --labels" in shardwright.error("tokenize", text, model=chat_model, seq_len=4)


def test_masked_samples_give_the_loss_of_the_first_step(shardwright, small_bert, tmp_path):
    data = models.write_text(tmp_path / "text.txt", 8)
    model = transformers.BertForMaskedLM.from_pretrained(small_bert).eval()
    rows = [
        (model(torch.tensor([sample["input_ids"]])).logits[0], torch.tensor(sample["labels"]))
        for sample in samples(shardwright, small_bert, data, seed=3)
    ]
    loss = torch.nn.functional.cross_entropy(*map(torch.cat, zip(*rows, strict=True)))
    settings = {"steps": 1, "batch_size": 8, "seed": 3, "dropout": 0, "precision": "fp32"}
    shardwright("train", model=small_bert, data=data, out=tmp_path / "run", **settings)
    assert command.read_metrics(tmp_path / "run")[0]["loss"] == pytest.approx(loss.item(), abs=1e-4)


def test_classes_values_and_tags_are_shown(shardwright, small_bert, tmp_path):
    def shown(task, records, **settings):
        data = models.write_records(tmp_path / "data.jsonl", records)
        return samples(shardwright, small_bert, data, task=task, **settings)

    pairs = [{"text": "ba", "other": "be bi", "label": name} for name in ("yes", "no")]
    encoded = transformers.AutoTokenizer.from_pretrained(small_bert)("ba", "be bi")
    inputs = {key: encoded[key] for key in ("input_ids", "token_type_ids")}
    assert shown("classification", pairs, text_column="text", pair_column="other") == [
        inputs | {"labels": label} for label in (1, 0)
    ]
    scored = shown("classification", [{"text": "ba", "label": value} for value in (0.5, -2.25)])
    assert [sample["labels"] for sample in scored] == [0.5, -2.25]
    (tagged,) = shown("token-classification", [{"tokens": ["ba", "be"], "ner_tags": [1, 0]}])
    assert tagged["labels"] == [-100, 1, 0, -100]
