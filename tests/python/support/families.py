"""A small config of each family beyond BERT, GPT-2 and Llama. Windows are shorter than samples."""

import torch
import transformers

VOCAB_SIZE = 257
PAD_ID = 2
POSITIONS = 160  # more than one tile of attention
TOKENS = {
    "vocab_size": VOCAB_SIZE,
    "pad_token_id": PAD_ID,
    "bos_token_id": 256,
    "eos_token_id": 256,
    "max_position_embeddings": POSITIONS,
}
SIZES = {
    "hidden_size": 48,
    "intermediate_size": 52,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    **TOKENS,
}
DECODER = {**SIZES, "num_key_value_heads": 2, "sliding_window": 5}
MIXED = ["sliding_attention", "full_attention", "sliding_attention"]
TWO_TABLES = {
    "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 300.0,
    "partial_rotary_factor": 0.67,
    "short_factor": [1.0, 1.2, 1.7, 2.5],
    "long_factor": [1.0, 4.0, 9.0, 30.0],
}
MODERNBERT = {**SIZES, "cls_token_id": 3, "sep_token_id": 4, "local_attention": 6}
CONFIGS = {
    "qwen2": transformers.Qwen2Config(**DECODER, use_sliding_window=True, max_window_layers=1),
    "qwen3": transformers.Qwen3Config(
        **DECODER,
        head_dim=10,
        use_sliding_window=True,
        layer_types=MIXED,
        attention_bias=True,
        tie_word_embeddings=True,
    ),
    "mistral": transformers.MistralConfig(**DECODER),
    "phi3": transformers.Phi3Config(
        **DECODER | {"max_position_embeddings": 16 * POSITIONS},
        original_max_position_embeddings=POSITIONS,
        rope_parameters=LONGROPE,
    ),
    "gemma3": transformers.Gemma3TextConfig(
        **DECODER,
        head_dim=14,
        query_pre_attn_scalar=20,
        layer_types=MIXED,
        rope_parameters=TWO_TABLES,
    ),
    "roberta": transformers.RobertaConfig(**SIZES, type_vocab_size=1, hidden_act="relu"),
    "distilbert": transformers.DistilBertConfig(
        **TOKENS, dim=36, hidden_dim=52, n_layers=2, n_heads=3
    ),
    "modernbert": transformers.ModernBertConfig(**MODERNBERT),
    "modernbert-options": transformers.ModernBertConfig(
        **MODERNBERT,
        layer_types=MIXED,
        rope_parameters=TWO_TABLES,
        norm_bias=True,
        attention_bias=True,
        mlp_bias=True,
        classifier_bias=True,
        decoder_bias=False,
        tie_word_embeddings=False,
        classifier_activation="silu",
        classifier_pooling="mean",
    ),
}


def is_masked(kind):
    return "bert" in kind


def auto_class(kind):
    return (
        transformers.AutoModelForMaskedLM if is_masked(kind) else transformers.AutoModelForCausalLM
    )


def new_model(kind):
    torch.manual_seed(0)
    return auto_class(kind).from_config(CONFIGS[kind])
