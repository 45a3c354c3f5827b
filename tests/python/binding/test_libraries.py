"""Scripts under Trainer, TRL, Accelerate and Lightning, against the same script in one process.

Importing these libraries takes longer than training, so each job runs many cases.
"""

import re
import shlex
import subprocess

import pytest
import safetensors.torch
import torch

from support import warm
from support.ranks import ROOT, TIMEOUT_S, environment, run_script
from support.soak import SOAK, only_in_soak

SCRIPTS = ROOT / "tests/python/binding/unedited"
RESUMED = ["trainer", "lora", "accelerate", "lightning", "fabric"]
SET_TO_FSDP = ["trainer_fsdp", "accelerate_fsdp", "lightning_fsdp", "fabric_fsdp"]
CASES = [
    *RESUMED,
    *("trainer_bf16", "trainer_best", "sft", "dpo", "accelerate_bf16"),
    *("lightning_bf16", "lightning_manual", "fabric_bf16"),
    *(["trainer_compiled"] if SOAK else []),
]
BY_HAND = [
    *("trainer", "trainer_bf16", "sft", "accelerate"),
    *("lightning", "lightning_manual", "fabric", "fabric_fsdp"),
]


def launch(rank_count, strategy, out, cases):
    flags = ["--strategy", strategy] if strategy else []
    run_script(rank_count, "-m", "shardwright.torch", *flags, SCRIPTS / "run_cases.py", out, *cases)
    return out


def run_python(*words, status=0):
    command = [warm.python(), *map(str, words)]
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT_S}
    result = subprocess.run(command, env=environment(), **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    run_python(SCRIPTS / "run_cases.py", out, *CASES, *SET_TO_FSDP)
    return out


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    return launch(2, "fsdp", tmp_path_factory.mktemp("two"), CASES)


def flat(weights):
    return torch.cat([each.flatten() for each in weights.values()])


def assert_same_training(out, alone, case, rank_count, *, is_sharded=True, skipped_steps=0):
    theirs = torch.load(alone / f"{case}.0.pt")
    ranks = [torch.load(out / f"{case}.{rank}.pt") for rank in range(rank_count)]
    is_bf16 = case.endswith("bf16")
    tolerance = 3e-2 if is_bf16 else 1e-4
    movement = (flat(theirs["weights"]) - flat(theirs["start"])).norm()
    assert movement > 1e-2
    for ours in ranks:
        assert list(ours["weights"]) == list(theirs["weights"])
        assert (flat(ours["weights"]) - flat(theirs["weights"])).norm() < tolerance * movement
        assert len(ours["norms"]) >= 4 - skipped_steps
        for key in {"norms", "losses"} & set(theirs):
            last = slice(skipped_steps - 4, None)
            assert ours[key][last] == pytest.approx(theirs[key][last], rel=tolerance), key
        if "evaluated" in theirs:
            assert ours["evaluated"] == pytest.approx(theirs["evaluated"], rel=tolerance)
        assert ours["dtypes"] == ["torch.bfloat16" if is_bf16 else "torch.float32"]
        assert ours.get("is_unwrapped", True)
    if theirs.get("generated") is not None and not is_bf16:
        assert torch.equal(ranks[0]["generated"], theirs["generated"])
    if not skipped_steps:  # each of the 8 micro-batches runs again if it is recomputed
        recomputes = case in ("trainer_bf16", "trainer_fsdp", "lightning_fsdp")
        assert ranks[0]["call_count"] == (16 if recomputes else theirs["call_count"])
    for key in {"held", "state_held", "reference_held"} & set(theirs):
        shares = [ours[key] for ours in ranks]
        assert sum(shares) == pytest.approx(1 if is_sharded else rank_count), key
        assert max(shares) < 1 or not is_sharded
    for path in (alone / case / "model").glob("*.safetensors"):
        saved = safetensors.torch.load_file(out / case / "model" / path.name)
        expected = safetensors.torch.load_file(path)
        assert list(saved) == list(expected)
        assert (flat(saved) - flat(expected)).norm() < tolerance * movement


@pytest.mark.parametrize("case", CASES)
def test_an_unedited_script_is_sharded(alone, on_two, case):
    assert_same_training(on_two, alone, case, 2)


def test_names_are_those_under_pytorch_s_ddp(on_two):
    assert torch.load(on_two / "accelerate.0.pt")["first_name"].startswith("module.model.")


@pytest.fixture(scope="module")
def on_three(on_two, tmp_path_factory):
    """With no --strategy, until the resumes."""
    cases = [*SET_TO_FSDP, "refusals", "enable_fsdp", *(f"{case}@{on_two}" for case in RESUMED)]
    return launch(3, None, tmp_path_factory.mktemp("three"), cases)


@pytest.mark.parametrize("case", RESUMED)
def test_resume_sharded_on_more_ranks(alone, on_three, case):
    assert_same_training(on_three, alone, case, 3, skipped_steps=2)


@pytest.mark.parametrize("case", SET_TO_FSDP)
def test_a_library_s_own_fsdp_settings_hold(alone, on_three, case):
    assert_same_training(on_three, alone, case, 3)


def test_settings_that_can_t_be_honoured_are_refused_by_name(on_three):
    messages = torch.load(on_three / "refusals.0.pt")
    assert len(messages) >= 10
    for label, message in messages.items():
        assert label.partition(" in ")[0] in message, label


def test_the_command_in_the_docs(tmp_path):
    page = (ROOT / "docs/libraries.md").read_text()
    [command] = re.findall(r"^torchrun --nproc-per-node 2 (.*examples/.*)$", page, re.MULTILINE)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    result = run_script(2, *shlex.split(command), cwd=tmp_path)
    assert "ShardedTensor" in result.stdout
    assert "1 2 3 continues with 4 5 6 7" in result.stdout
    saved = torch.load(tmp_path / "run/checkpoint-40/optimizer.pt")
    assert all(type(each["exp_avg"]) is torch.Tensor for each in saved["state"].values())


@only_in_soak
def test_lightning_starts_the_other_ranks_itself(alone, tmp_path):
    flags = ["--strategy", "fsdp", SCRIPTS / "start_with_lightning.py", tmp_path]
    run_python("-m", "shardwright.torch", *flags)
    assert_same_training(tmp_path, alone, "lightning", 2)


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    out = tmp_path_factory.mktemp("by-hand")
    run_script(2, SCRIPTS / "wrap_by_hand.py", out)
    return out


@pytest.mark.parametrize("case", BY_HAND)
def test_a_script_that_imports_the_wrappers_or_strategies(alone, by_hand, case):
    assert_same_training(by_hand, alone, case, 2)


def test_model_parallel_strategy_resumes(alone, by_hand):
    assert_same_training(by_hand / "model-parallel", alone, "lightning", 2, skipped_steps=2)


@only_in_soak
@pytest.mark.parametrize("strategy", ["ddp", "zero2", "hsdp"])
def test_other_strategies(alone, tmp_path, strategy):
    launch(2, strategy, tmp_path, CASES + SET_TO_FSDP)
    for case in CASES + SET_TO_FSDP:
        assert_same_training(tmp_path, alone, case, 2, is_sharded=strategy != "ddp")


@only_in_soak
@pytest.mark.parametrize("rank_count", [1, 3])
def test_resume_in_one_process_or_as_replicas(alone, on_two, tmp_path, rank_count):
    cases = [f"{case}@{on_two}" for case in RESUMED]
    if rank_count == 1:
        run_python(SCRIPTS / "run_cases.py", tmp_path, *cases)
    else:
        launch(rank_count, None, tmp_path, cases)
    for case in RESUMED:
        assert_same_training(tmp_path, alone, case, rank_count, is_sharded=False, skipped_steps=2)
