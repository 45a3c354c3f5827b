"""--trace."""

import json
from collections import defaultdict

import pytest

from support.command import weights_digest


def lanes_of(path):
    """{(rank's name, lane's name): spans}"""
    events = json.loads(path.read_text())
    names = {
        (event["name"], event["pid"], event.get("tid")): event["args"].get("name")
        for event in events
        if event["ph"] == "M"
    }
    lanes = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        rank = names["process_name", event["pid"], 0]
        lanes[rank, names["thread_name", event["pid"], event["tid"]]].append(event)
    return lanes


@pytest.mark.parametrize("mapping", ["0", "1"])
def test_every_rank_s_compute_transfers_and_waits(
    shardwright, small_bert, records_file, tmp_path, mapping
):
    settings = {"model": small_bert, "data": records_file, "ranks": 2, "steps": 3, "batch_size": 8}
    trace, env = tmp_path / "traced/trace.json", {"SHARDWRIGHT_MAPPING": mapping}
    shardwright("train", out=tmp_path / "traced", trace=trace, env=env, **settings)
    shardwright("train", out=tmp_path / "plain", **settings)
    assert weights_digest(tmp_path / "traced") == weights_digest(tmp_path / "plain")

    lanes = lanes_of(trace)
    for rank in ("rank 0", "rank 1"):
        phases = [span["name"] for span in lanes[rank, "step"]]
        assert phases.count("micro-batch") == phases.count("optimizer step") == 3
        passes = [span["name"].split()[0] for span in lanes[rank, "compute"]]
        assert passes.count("forward") == passes.count("backward") >= 3 * 2
        assert lanes[rank, "waits"] and lanes[rank, "reduction"]
    sent, received = (
        sum(span["args"]["bytes"] for span in lanes[lane])
        for lane in [("rank 0", "send to 1"), ("rank 1", "receive from 0")]
    )
    assert sent == received and (sent > 0) == (mapping == "0")

    # Perfetto drops spans of one lane that overlap without nesting.
    for spans in lanes.values():
        open_ends = []
        for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
            open_ends = [end for end in open_ends if end > span["ts"] + 1e-3]
            assert all(span["ts"] + span["dur"] <= end + 1e-3 for end in open_ends)
            open_ends.append(span["ts"] + span["dur"])


def test_another_file_is_not_overwritten(shardwright, small_bert, records_file, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    settings = {"model": small_bert, "data": records_file, "steps": 1, "out": tmp_path / "run"}
    assert "is no trace" in shardwright.error("train", trace=notes, **settings)
    assert notes.read_text() == "mine"
    shardwright("train", **settings)
