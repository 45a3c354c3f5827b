"""Small chat models, and templates in the styles of the well-known ones."""

import json
import re
from pathlib import Path

from . import models

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|head|>", "<|eot|>", "<end_of_turn>"]

# What stands between « and » is the assistant's, through its end-of-turn token.
TEMPLATES = {
    "chatml": r"""
        {% if messages[0].role != 'system' %}{{ '<|im_start|>system\nBe kind.<|im_end|>\n' }}
        {% endif %}
        {% for m in messages %}
            {{ '<|im_start|>' + m.role + '\n' }}
            {% if m.role == 'assistant' %}«{{ m.content }}<|im_end|>»
            {% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}
        {% endfor %}
        {% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}""",
    "llama2": r"""
        {% set ns = namespace(rules='') %}
        {% for m in messages %}
            {% if m.role == 'system' %}
                {% set ns.rules = '<<SYS>>\n' + m.content + '\n<</SYS>>\n\n' %}{% continue %}
            {% elif m.role == 'user' %}
                {{ bos_token }}[INST] {{ (ns.rules + m.content).strip() }} [/INST]
                {% set ns.rules = '' %}
            {% else %}« {{ m.content.strip() }} {{ eos_token }}»{% endif %}
        {% endfor %}""",
    "llama3": r"""
        {{ bos_token }}
        {% for m in messages %}
            {{ '<|head|>' + m.role + '\n\n' }}
            {% if m.role == 'assistant' %}«{{ m.content | trim }}<|eot|>»
            {% else %}{{ m.content | trim }}<|eot|>{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}{{ '<|head|>assistant\n\n' }}{% endif %}""",
    "mistral": r"""
        {% set last = messages | selectattr('role', 'eq', 'user') | list | last %}
        {{ bos_token }}
        {% for m in messages if m.role != 'system' %}
            {% if m.role == 'user' %}
                {% if m is sameas last and tools %}[TOOLS]{{ tools | tojson }}[/TOOLS]{% endif %}
                {{ '[INST] ' }}
                {% if m is sameas last and messages[0].role == 'system' %}
                    {{ messages[0].content + '\n\n' }}
                {% endif %}
                {{ m.content }}[/INST]
            {% elif m.role == 'tool' %}
                [RESULT]{{ m.tool_call_id }}:{{ m.content }}:{{ m.tool_call_id }}[/RESULT]
            {% elif m.tool_calls %}«[CALLS]{{ m.tool_calls | tojson }}{{ eos_token }}»
            {% else %}« {{ m.content | trim }}{{ eos_token }}»{% endif %}
        {% endfor %}""",
    "gemma": r"""
        {% macro words(m) %}
            {% if m.content is string %}{{ m.content | trim }}
            {% else %}{% for part in m.content %}{{ part.text | trim }}{% endfor %}{% endif %}
        {% endmacro %}
        {{ bos_token }}
        {% for m in messages if m.role != 'system' %}
            {% if m.role == 'assistant' %}{{ '<|head|>model\n' }}«{{ words(m) }}<end_of_turn>»
            {% else %}
                {{ '<|head|>user\n' }}
                {% if loop.first and messages[0].role == 'system' %}
                    {{ words(messages[0]) + '\n\n' }}
                {% endif %}
                {{ words(m) }}<end_of_turn>
            {% endif %}{{ '\n' }}
        {% endfor %}
        {% if add_generation_prompt %}{{ '<|head|>model\n' }}{% endif %}""",
    "phi3": r"""
        {% for m in messages %}
            {{ '<|' + m.role + '|>\n' }}
            {% if m.role == 'assistant' %}«{{ m.content }}<|end|>»
            {% else %}{{ m.content }}<|end|>{% endif %}{{ '\n' }}
        {% endfor %}
        {{ '<|assistant|>\n' if add_generation_prompt else eos_token }}""",
    "qwen3": r"""
        {% if tools %}<|im_start|>system {{ tools | tojson(indent=1) }}<|im_end|>{% endif %}
        {% for m in messages %}
            {% if m.role == 'assistant' %}
                {% set thought, _, answer = m.content.rpartition('</think>') %}
                {% set thought = '<think>' + thought.replace('<think>', '') + '</think>' %}
                {% set is_quick = enable_thinking is false %}
                {{ '<|im_start|>assistant\n' }}{{ thought if loop.last and is_quick }}
                «{{ thought if loop.last and not is_quick }}{{ answer.lstrip() }}
                {% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}
                <|im_end|>»
            {% elif m.role == 'tool' %}<|im_start|>user <result>{{ m.content }}</result><|im_end|>
            {% else %}{{ '<|im_start|>' + m.role + '\n' + m.content }}<|im_end|>{% endif %}
            {{ '\n' }}
        {% endfor %}
        {% if add_generation_prompt %}
            {{ '<|im_start|>assistant\n' }}{{ '<think></think>' if enable_thinking is false }}
        {% endif %}""",
    "no-tokens": r"""
        {% for m in messages %}
            {{ m.role | capitalize }}:
            {% if m.role == 'assistant' %}« {{ m.content + '\n' }}»
            {% else %} {{ m.content + '\n' }}{% endif %}
        {% endfor %}
        {{ 'Assistant:' if add_generation_prompt }}""",
}


def template(style, is_marked=False):
    source = re.sub(r"\n *", "", TEMPLATES[style])
    if is_marked:
        return source.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")
    return re.sub("[«»]", "", source)


def turns(*contents, system=None):
    """The user's and the assistant's in turn."""
    first = [{"role": "system", "content": system}] if system else []
    roles = ["user", "assistant"]
    return first + [{"role": roles[i % 2], "content": text} for i, text in enumerate(contents)]


def make_chat_model(folder):
    """A Llama with a token a byte, and the ChatML template."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    core = models.byte_tokenizer()
    core.add_special_tokens(SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = template("chatml")
    tokenizer.save_pretrained(folder)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=1024,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    return models.save_model(LlamaForCausalLM(config), folder)


def samples(shardwright, model, data, **settings):
    """What `tokenize --labels` prints."""
    settings.setdefault("cache_dir", Path(data).parent / "cache")
    result = shardwright("tokenize", data, model=model, labels=True, **settings)
    return [json.loads(line) for line in result.stdout.splitlines()]
