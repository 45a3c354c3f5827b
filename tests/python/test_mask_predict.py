"""`predict` with a masked model whose tokens are spelled in bytes."""

import torch
import transformers


def test_a_mask_is_filled_with_text_and_not_a_spelling(shardwright, tmp_path):
    symbols = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"a.ĠÃ©", "Ã©", "ĠÃ©"]
    vocab = {symbol: index for index, symbol in enumerate(symbols)}
    merges = [("Ã", "©"), ("Ġ", "Ã©")]
    transformers.RobertaTokenizer(vocab=vocab, merges=merges).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.RobertaConfig(vocab_size=len(vocab), num_hidden_layers=1, **sizes)
    model = transformers.RobertaForMaskedLM(config)
    with torch.no_grad():
        model.lm_head.bias[vocab["ĠÃ©"]] = 100
    model.save_pretrained(tmp_path)
    assert shardwright("predict", "<mask> a <mask>.<mask>", model=tmp_path).stdout == "é a é. é\n"
