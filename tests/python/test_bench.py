"""The benchmarks work, on stand-in models. Their figures are not judged here."""

import json
import re
import shutil
import subprocess
import sys
from statistics import median
from xml.etree import ElementTree

import pytest

from support.command import ROOT, mpirun
from support.soak import only_in_soak


def bench(module, *words):
    argv = [sys.executable, "-m", f"bench.{module}", "--tiny", *map(str, words)]
    return subprocess.run(argv, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_figures_are_measured_and_published(shardwright, tmp_path):
    files = ["--shardwright", shardwright.path, "--out", tmp_path]
    only = ["--precisions", "fp32", "--steps", 2]
    bench("training", *files, *only, "--models", "bert", "--peers", "fsdp2")
    bench("training", *files, *only, "--models", "gpt2", "--int8", "--peers")
    bench("details", *files, "--steps", 1)
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    bench("publish", "--out", tmp_path, "--docs", docs)

    figures = json.loads((tmp_path / "training.json").read_text())["figures"]
    assert list(figures) == ["fp32 bert", "fp32 gpt2"]
    ours, _, peer = figures["fp32 bert"]["timed"].values()
    assert len(ours["step_seconds"]) == len(peer["step_seconds"]) == 2
    assert ours["first_loss"] == pytest.approx(peer["first_loss"], abs=0.1)
    page = (docs / "benchmarks.md").read_text()
    assert f"{median(peer['step_seconds']) / median(ours['step_seconds']):.2f}× fsdp2" in page
    assert "shardwright --optimizer-state bf16, alone" in page
    assert re.search(r"speed of int8.*\n.*\n\| GPT-2 +\| [\d.]+× fp32", page)
    assert "1 × 2,560 tokens" in page
    (section,) = [part for part in page.split("### ") if "× fsdp2 " in part]
    chart = docs / re.search(r"\((\S+\.svg)\)", section)[1]
    assert "fsdp2" in "".join(ElementTree.parse(chart).getroot().itertext())
    assert page.count("### ") >= (ROOT / "docs/benchmarks.md").read_text().count("### ")


def test_publishing_replaces_only_its_own_processor_s_table(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.publish import publish

    page = tmp_path / "benchmarks.md"
    page.write_text("<!-- details -->\nNot yet measured.\n<!-- end -->\n")
    for processor, result in [("A (1) held to AVX2", 1), ("A (1)", 2), ("B", 3), ("A (1)", 4)]:
        conditions = {"processor": processor, "cores": 2, "ranks": 2}
        figures = {"waiting": [["start", f"{result} s"]]}
        publish("details", {"conditions": conditions, "figures": figures}, tmp_path)
    found = re.findall(r"cores of (.*?),.*?(\d) s", page.read_text(), re.DOTALL)
    assert found == [("A (1) held to AVX2", "1"), ("A (1)", "4"), ("B", "3")]
    assert "Not yet" not in page.read_text()


@only_in_soak
def test_lora_does_trl_s_work_and_is_published(shardwright, tmp_path):
    files = ["--shardwright", shardwright.path, "--out", tmp_path]
    only = ["--precision", "fp32", "--peers", "1x4+flat", "--steps", 1]
    tables = bench("lora", *files, *only)
    runs = json.loads((tmp_path / "lora.json").read_text())["figures"]["fp32"]
    losses = [run["first_loss"] for kind in runs.values() for run in kind.values()]
    assert losses == pytest.approx([losses[0]] * 8, abs=1e-5)
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    bench("publish", "--out", tmp_path, "--docs", docs)
    assert tables.strip() in (docs / "benchmarks.md").read_text()


def test_quality_is_measured_in_parts_and_published(shardwright, tmp_path):
    only = ["--shardwright", shardwright.path, "--out", tmp_path, "--works", "llama", "--seeds", 1]
    bench("quality", *only, "--variants", "fp32")
    saved = tmp_path / "quality.json"
    record = json.loads(saved.read_text())
    record["figures"]["llama fp32 1"]["losses"][0] = 99  # which a second run would overwrite
    saved.write_text(json.dumps(record))
    table = bench("quality", *only)
    assert "99.000" in table
    assert len(re.findall(r"\| (0\.99|1\.00)\d\d×", table)) == 2
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    bench("publish", "--out", tmp_path, "--docs", docs)
    assert table.strip() in (docs / "benchmarks.md").read_text()


@only_in_soak
def test_a_rank_s_memory_is_measured_and_published(shardwright, tmp_path):
    files = ["--shardwright", shardwright.path, "--out", tmp_path]
    table = bench("rank_memory", *files, "--ranks", 2, "--cases", "checkpoint", "lora-steps")
    assert len(re.findall(r"\| [1-9]\d* +\| [1-9]\d* +\|", table)) == 2
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    bench("publish", "--out", tmp_path, "--docs", docs)
    assert table.strip() in (docs / "pytorch.md").read_text()


@only_in_soak
def test_traffic_is_counted_and_its_cost_published(shardwright, tmp_path):
    files = ["--shardwright", shardwright.path, "--out", tmp_path]
    lines = bench("traffic", *files, "--strategies", "ddp", "--steps", 1).splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert ["ddp", "4", "3", "8", "3"] in cells
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    bench("publish", "--out", tmp_path, "--docs", docs)
    assert "engine's extra time" in (docs / "clusters.md").read_text()


@only_in_soak
def test_traffic_between_hosts_is_counted_and_published(shardwright, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.network import why_unavailable

    mpirun(2)
    if reason := why_unavailable():
        pytest.skip(reason)
    files = ["--shardwright", shardwright.path, "--out", tmp_path]
    only = ["--works", "hsdp", "--contenders", "fsdp2", "trainer", "--steps", 2]
    bench("hosts", *files, *only, "--mbit", 50, "--late-seconds", 0.5)
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    bench("publish", "--out", tmp_path, "--docs", docs)

    figures = json.loads((tmp_path / "hosts.json").read_text())["figures"]
    assert [key.split()[0] for key in figures] == [
        "speed",
        "messages",
        "packets",
        "late",
        "schedule",
    ]
    # Two replicas swap their gradients once a step: 4 bytes for each of 217,000 parameters.
    peer, ours = figures["speed 1"]
    assert float(peer[5]) == pytest.approx(0.87, rel=0.5)
    assert float(ours[5]) == pytest.approx(0.87, rel=0.5)
    assert f"| {ours[3]} " in (docs / "clusters.md").read_text()


def test_time_spent_stopped_does_not_count(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    from bench.measure import Process, Run

    run = Run(lambda out: [Process([sys.executable, "-c", "pass"])], tmp_path / "run")
    run.close()
    run.steps = [{"time": end, "seconds": 10, "loss": 1} for end in [10, 20, 30, 40]]
    run.pauses = [(21, 27), (29.5, 32)]
    assert run.result(2).step_seconds == [3.5, 8]


def test_a_recovery_ends_at_a_lone_rank_s_step_and_not_at_one_logged_late(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.recovery import Watched

    def step(start, messages):
        return {"event": "step", "time": start + 1, "seconds": 1, "messages": messages}

    late, alone, whole = step(10.5, 0), step(12, 0), step(15, 30)
    one, two = ({"event": "ranks", "ranks": count} for count in [1, 2])
    path = tmp_path / "metrics.jsonl"
    entries = [step(8, 30), late, one, alone, two, whole]
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    seen = Watched(2, kills=[10])
    seen.read(path)
    assert (seen.seconds_to_a_step(1), seen.seconds_to_a_step(2)) == ([2], [5])
