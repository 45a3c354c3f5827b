"""What a person sees of a run: the summary, progress, report.html and TensorBoard."""

import contextlib
import json
import os
import pty
import re
import subprocess
import termios
import time
from html.parser import HTMLParser

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import models, reference
from support.command import TIMEOUT_S, read_metrics

STEPS = 600  # more than a plot has points


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    @property
    def reloads(self):
        return any(attributes.get("http-equiv") == "refresh" for _, attributes in self.tags)


@pytest.fixture(scope="module")
def settings(small_bert, text_file):
    return {"model": small_bert, "data": text_file, "batch_size": 4, "lr": 3e-3, "threads": 1}


@pytest.fixture(scope="module")
def finished(shardwright, settings, text_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("watched") / "<img src=x> & 'é\""
    evaluation = {"eval_data": text_file, "eval_every": 200, "ema": 0.9}
    return out, shardwright("train", **settings, **evaluation, out=out, steps=STEPS)


def test_plain_lines_start_with_a_summary(finished, small_bert):
    _, result = finished
    parameters = reference.load_model(small_bert).num_parameters()
    assert result.stdout == ""
    assert result.stderr.startswith(f"Model   {parameters:,} parameters")
    for line in ["Data    67 samples", "Mesh    fsdp 1x1; exact", "Memory  about", "step 1/600"]:
        assert f"\n{line}" in result.stderr
    assert re.search(r"^step 600/600 +100% +loss [\d.]+ +[\d,]+ tokens/s", result.stderr, re.M)
    assert "\x1b" not in result.stderr
    assert "warning" not in result.stderr


def test_a_terminal_gets_a_bar_that_fits(shardwright, settings, tmp_path):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 72))
    argv = shardwright.argv("train", **settings, out=tmp_path, steps=30)
    with subprocess.Popen(argv, stderr=terminal, env={**os.environ, "TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    bars = re.findall(r"\r(step +\d+/30 \[[= ]+\].*?)\x1b\[K", shown.decode())
    assert "left" in bars[0]
    assert "100%" in bars[-1]
    assert max(map(len, bars)) < 72


def test_tensorboard_reads_the_metrics(finished):
    out, _ = finished
    events = EventAccumulator(str(out / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    for tag, event, key in [
        ("train/loss", "step", "loss"),
        ("train/lr", "step", "lr"),
        ("train/grad_norm", "step", "grad_norm"),
        ("eval/loss", "eval", "loss"),
        ("eval/ema_loss", "eval", "ema_loss"),
    ]:
        lines = [line for line in read_metrics(out, event) if line[key] is not None]
        scalars = events.Scalars(tag)
        assert [each.step for each in scalars] == [line["step"] for line in lines]
        assert [each.value for each in scalars] == pytest.approx([line[key] for line in lines])
        assert scalars[-1].wall_time == pytest.approx(lines[-1]["time"], rel=0, abs=0.01)


def test_the_report_is_one_page_in_which_text_stays_text(finished):
    out, _ = finished
    page = Page(out / "report.html")
    for words in [str(out), "Finished at step 600 of 600", "Learning rate", "tokens/s", "Memory"]:
        assert words in page.text
    assert not page.reloads
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)

    losses = next(attrs["d"] for _, attrs in page.tags if attrs.get("class") == "curve c0")
    points = [tuple(map(float, point.split())) for point in losses[1:].split("L")]
    assert 250 < len(points) < STEPS
    assert points == sorted(points)
    assert points[-1][1] > points[0][1]  # downwards on the screen


def test_the_report_says_why_a_run_failed(shardwright, settings, tmp_path):
    diverging = settings | {"optimizer": "sgd", "lr": 1e30}
    message = shardwright.error("train", **diverging, out=tmp_path, status=1)
    assert message in Page(tmp_path / "report.html").text


def test_files_are_current_and_out_is_locked_during_a_run(shardwright, settings, tmp_path):
    argv = shardwright.argv("train", **settings, out=tmp_path, steps=10**9)
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + TIMEOUT_S
            while not (tmp_path / "report.html").exists():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            page = Page(tmp_path / "report.html")
            assert "Running at step" in page.text and page.reloads
            with (tmp_path / "metrics.jsonl").open() as metrics:
                assert json.loads(metrics.readline())["step"] == 1
            assert "in use" in shardwright.error("train", **settings, out=tmp_path, overwrite=True)
        finally:
            process.kill()


def test_a_run_outlives_files_that_it_cannot_write(shardwright, settings, tmp_path):
    (tmp_path / "tensorboard").write_text("in the way")
    (tmp_path / "report.html").mkdir()
    result = shardwright("train", **settings, out=tmp_path, steps=3, overwrite=True)
    assert result.stderr.count("warning: ") == 2
    assert len(read_metrics(tmp_path)) == 3


def test_warnings_of_waste(shardwright, settings, tmp_path):
    result = shardwright("train", **settings, out=tmp_path, steps=1, ranks=3, power=2)
    assert result.stderr.count("2 of 3 ranks get no micro-batch") == 1
    assert result.stderr.count("--power has no effect") == 1


@pytest.mark.parametrize(
    "layers, width, advice",
    [(24, 64, r"it would fit in .* with .*--micro-batch-size \d+"), (64, 4096, "more hosts")],
)
def test_a_run_that_will_not_fit_says_so_first(shardwright, tmp_path, layers, width, advice):
    config = {"model_type": "bert", "vocab_size": 64, "num_attention_heads": width // 32}
    config |= {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width}
    (tmp_path / "config.json").write_text(json.dumps(config))
    data = models.write_records(
        tmp_path / "data.jsonl", [{"input_ids": [5] * 512, "labels": [5] * 512}] * 256
    )
    # The limit makes the allocation fail, where it could otherwise take all of the host's memory.
    result = shardwright(
        "train",
        launcher=["prlimit", f"--as={2**30}"],
        status=1,
        model=tmp_path,
        data=data,
        out=tmp_path / "run",
        threads=1,
        batch_size=256,
        micro_batch_size=256,
    )
    assert re.search(
        f"^warning: this run needs about .* has 1.07 GB available; .*{advice}.*\n.*error: .*memory",
        result.stderr,
        re.M,
    )
