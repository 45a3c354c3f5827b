"""`predict --chat`, and sampling."""

import collections
import json
import re
import shutil

import pytest
import torch
import transformers

from support import chats, models, tokenizer_shapes


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return transformers.AutoTokenizer.from_pretrained(chat_model)


@pytest.fixture(scope="module")
def model(chat_model):
    return transformers.AutoModelForCausalLM.from_pretrained(chat_model).eval()


def printed(text):
    return re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", "?", text).replace("\r", "\n") + "\n"


def test_an_answer_is_that_of_transformers(shardwright, chat_model, tokenizer, model, tmp_path):
    prompt = tokenizer.apply_chat_template(
        chats.turns("Où ?", system="Be brief."), add_generation_prompt=True, return_tensors="pt"
    )
    new = model.generate(**prompt, max_new_tokens=12)[0, prompt["input_ids"].shape[1] :].tolist()
    asked = {"chat": True, "system": "Be brief.", "max_new_tokens": 12, "precision": "fp32"}
    result = shardwright("predict", "Où ?", model=chat_model, **asked)
    assert result.stdout == printed(tokenizer.decode(new))

    folder = shutil.copytree(chat_model, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [new[-1]]}))
    result = shardwright("predict", "Où ?", model=folder, **asked)
    assert result.stdout == printed(tokenizer.decode(new[: new.index(new[-1])]))


@pytest.mark.parametrize(
    ("turn_end", "stop_tokens"), [("<|im_end|>", ["<|im_end|>", "</s>"]), ("<stop>", "</s>")]
)
def test_a_tuned_model_stops_where_only_its_template_ends_a_turn(
    shardwright, chat_model, tokenizer, tmp_path, turn_end, stop_tokens
):
    """The second takes several tokens, and the answer has its start."""
    path = tmp_path / "template.jinja"
    path.write_text(chats.template("chatml").replace("<|im_end|>", turn_end))
    data = models.write_records(tmp_path / "chats.jsonl", [{"messages": chats.turns("Hi", "a<b")}])
    settings = {"steps": 80, "lr": 0.02, "batch_size": 1, "cache_dir": tmp_path / "cache"}
    out = tmp_path / "run"
    shardwright("train", model=chat_model, data=data, chat_template=path, out=out, **settings)
    stops = transformers.GenerationConfig.from_pretrained(out / "model").eos_token_id
    assert tokenizer.convert_ids_to_tokens(stops) == stop_tokens
    (out / "model/generation_config.json").unlink()
    assert shardwright("predict", "Hi", model=out / "model", chat=True).stdout == "a<b\n"


@pytest.mark.parametrize(
    "filters", [{"temperature": 0.3}, {"top_k": 3}, {"temperature": 0.5, "top_k": 6, "top_p": 0.7}]
)
def test_tokens_are_drawn_as_transformers_filters_them(
    shardwright, chat_model, tokenizer, tmp_path, filters
):
    """This model gives the same logits everywhere, so a text is a sample of one distribution."""
    fixed = transformers.AutoModelForCausalLM.from_pretrained(chat_model)
    letters = tokenizer.encode("abcdefgh")
    with torch.no_grad():
        for name, parameter in fixed.named_parameters():
            parameter.fill_(1 if "embed" in name or "norm" in name else 0)
        fixed.lm_head.weight[:, 0] = -50
        fixed.lm_head.weight[letters, 0] = torch.linspace(1, 0, len(letters))
    fixed.save_pretrained(shutil.copytree(chat_model, tmp_path / "model"))
    logits = fixed(torch.tensor([[0]])).logits[0].detach()
    for warper in [
        transformers.TemperatureLogitsWarper(filters.get("temperature", 1.0)),
        transformers.TopKLogitsWarper(filters.get("top_k", 999)),
        transformers.TopPLogitsWarper(filters.get("top_p", 1.0)),
    ]:
        logits = warper(None, logits)

    settings = {"model": tmp_path / "model", "max_new_tokens": 1000, "precision": "fp32"}
    counts = collections.Counter(shardwright("predict", "a", **settings, **filters).stdout[1:-1])
    assert set(counts) <= set("abcdefgh")
    for letter, share in zip("abcdefgh", logits.softmax(-1)[0, letters].tolist(), strict=True):
        assert abs(counts[letter] - 1000 * share) <= 4 * (1000 * share * (1 - share)) ** 0.5


def test_the_seed_alone_decides_what_is_drawn(shardwright, chat_model):
    def answer(**settings):
        settings |= {"model": chat_model, "max_new_tokens": 20}
        return shardwright("predict", "Hi", chat=True, **settings).stdout

    first = answer(temperature=1, seed=1)
    assert answer(temperature=1, seed=2) != first
    assert answer(top_k=1) == answer(temperature=0, top_p=0.9) != first
    assert answer(temperature=1, seed=1, launcher=[shardwright.path, "run", "-n", "3"]) == first


def test_a_broken_character_spoils_no_bytes_before_it(shardwright, tmp_path):
    tokenizer = tokenizer_shapes.llama2()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(), num_hidden_layers=1, **sizes
    )
    model = transformers.LlamaForCausalLM(config)
    model.model.embed_tokens.weight.data.fill_(1)
    model.lm_head.weight.data[tokenizer.token_to_id("<0xF0>")] = 1
    model.save_pretrained(tmp_path)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    said = shardwright("predict", "a\U0001f6a2", model=tmp_path, max_new_tokens=1).stdout
    assert said == "a\U0001f6a2\ufffd\n"


def test_flags_that_would_do_nothing_are_named(shardwright, chat_model, small_bert):
    assert "needs --chat" in shardwright.error("predict", "Hi", model=chat_model, system="S")
    assert "causal-lm" in shardwright.error("predict", "[MASK]", model=small_bert, top_k=2)
    assert "--seed changes nothing" in shardwright("predict", "Hi", model=chat_model, seed=1).stderr
