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


def bench(module, *words):
    argv = [sys.executable, "-m", f"bench.{module}", "--tiny", *map(str, words)]
    return subprocess.run(argv, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_figures_are_measured_and_published(shardwright, tmp_path):
    files = ["--shardwright", shardwright.path, "--out", tmp_path]
    only = ["--precisions", "fp32", "--steps", 2]
    bench("training", *files, *only, "--models", "bert", "--peers", "fsdp2")
    bench("training", *files, *only, "--models", "gpt2", "--peers")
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
    assert "1 × 2,560 tokens" in page
    (section,) = [part for part in page.split("### ") if "× fsdp2 " in part]
    chart = docs / re.search(r"\((\S+\.svg)\)", section)[1]
    assert "fsdp2" in "".join(ElementTree.parse(chart).getroot().itertext())
    assert page.count("### ") >= (ROOT / "docs/benchmarks.md").read_text().count("### ")


def test_a_rank_s_memory_is_measured_and_published(shardwright, tmp_path):
    files = ["--shardwright", shardwright.path, "--out", tmp_path]
    table = bench("rank_memory", *files, "--ranks", 2, "--cases", "checkpoint", "lora-steps")
    assert len(re.findall(r"\| [1-9]\d* +\| [1-9]\d* +\|", table)) == 2
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    bench("publish", "--out", tmp_path, "--docs", docs)
    assert table.strip() in (docs / "pytorch.md").read_text()


def test_traffic_is_counted_and_its_cost_published(shardwright, tmp_path):
    files = ["--shardwright", shardwright.path, "--out", tmp_path]
    lines = bench("traffic", *files, "--strategies", "ddp", "--steps", 1).splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert ["ddp", "4", "3", "8", "3"] in cells
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    bench("publish", "--out", tmp_path, "--docs", docs)
    assert "engine's extra time" in (docs / "traffic.md").read_text()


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
    assert f"| {ours[3]} " in (docs / "traffic.md").read_text()


def test_time_spent_stopped_does_not_count(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    from bench.measure import Process, Run

    run = Run(lambda out: [Process([sys.executable, "-c", "pass"])], tmp_path / "run")
    run.close()
    run.steps = [{"time": end, "seconds": 10, "loss": 1} for end in [10, 20, 30, 40]]
    run.pauses = [(21, 27), (29.5, 32)]
    assert run.result(2).step_seconds == [3.5, 8]
