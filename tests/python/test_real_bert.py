"""The real bert-base-uncased."""

import pytest
import torch
from transformers import AutoTokenizer, BertForMaskedLM

from support import models, reference

NAME = "google-bert/bert-base-uncased"
pytestmark = pytest.mark.hub


@pytest.fixture(scope="module")
def folder():
    return models.hub_folder(NAME)


def test_loss_equals_that_of_transformers(shardwright, folder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    records = []
    for text in [
        "The ship left the harbour at dawn, and nobody on the quay expected to see it again.",
        "Water boils at 100 degrees.",
        "She ordered a café au lait and read the newspaper until the rain stopped.",
    ]:
        ids = tokenizer(text)["input_ids"]
        labels = [token if i % 4 == 2 else models.NO_LABEL for i, token in enumerate(ids)]
        masked = [tokenizer.mask_token_id if i % 4 == 2 else token for i, token in enumerate(ids)]
        records.append({"input_ids": masked, "labels": labels})
    with torch.no_grad():
        loss = BertForMaskedLM.from_pretrained(folder)(**reference.collate(records)).loss.item()

    data = models.write_records(tmp_path / "data.jsonl", records)
    settings = {"ranks": 2, "micro_batch_size": 2, "precision": "fp32"}
    figures = shardwright.json("eval", model=folder, data=data, **settings)
    assert figures["loss"] == pytest.approx(loss, abs=1e-4)


def test_predict_by_hub_name(shardwright, folder):
    result = shardwright("predict", "The capital of France is [MASK].", model=NAME)
    assert result.stdout == "The capital of France is paris.\n"
