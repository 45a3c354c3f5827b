"""enable() and the launcher, on scripts that use only PyTorch."""

import copy
import functools
import subprocess
import textwrap
import types

import pytest
import torch
from torch import nn
from toy import Net, assert_same_weights, pair, sgd, train, train_both

from shardwright.torch import ShardedTensor, enable, load_checkpoint, save_checkpoint
from shardwright.torch._integrations import transformers
from shardwright.torch._integrations.patching import Library
from shardwright.torch._integrations.plan import STRATEGIES, Plan
from shardwright.torch._integrations.pytorch import DistributedDataParallel
from support import warm
from support.ranks import ROOT, TIMEOUT_S, environment, on_ranks, run_script

SCRIPT = ROOT / "tests/python/binding/unedited/by_pytorch.py"


def run_python(*words, cwd=None):
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT_S, "cwd": cwd}
    return subprocess.run([warm.python(), *map(str, words)], env=environment(), **options)


def check_wrappers(out):
    seen = torch.load(out / "wrappers.0.pt")
    assert seen["ddp"] == ("shardwright", 1)
    for name in ("fsdp", "fully_shard"):
        assert seen[name][0] == "shardwright" and seen[name][1] < 1
    assert seen["libraries"] == []
    return seen


def test_the_launcher(tmp_path):
    words = [str(SCRIPT), str(tmp_path), "--strategy", "its own", "-m"]
    result = run_script(2, "-m", "shardwright.torch", "--strategy", "fsdp", *words)
    assert check_wrappers(tmp_path)["argv"] == words
    assert "The script has wrapped this one itself, so it is not sharded" in result.stderr


def test_a_module_that_was_imported_before_enable(tmp_path):
    script = tmp_path / "late.py"
    script.write_text(
        f"import sys; sys.path.append({str(SCRIPT.parent)!r})\n"
        "import by_pytorch, shardwright.torch\n"
        "shardwright.torch.enable(); shardwright.torch.enable(); by_pytorch.main()"
    )
    run_script(2, script, tmp_path)
    check_wrappers(tmp_path)


def test_a_spawned_process_of_a_module(tmp_path):
    source = """
        import torch
        def work(_rank):
            print(torch.nn.parallel.DistributedDataParallel.__module__)
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
    """
    (tmp_path / "spawning.py").write_text(textwrap.dedent(source))
    result = run_python("-m", "shardwright.torch", "-m", "spawning", cwd=tmp_path)
    assert result.stdout.startswith("shardwright."), result.stderr


def test_the_script_imports_from_its_own_folder_and_not_the_current_one(tmp_path):
    (tmp_path / "colorsys.py").write_text("raise SystemExit('the wrong module')")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/beside.py").write_text("import colorsys; print(colorsys.ONE_THIRD)")
    (tmp_path / "code/train.py").write_text(
        "import sys; sys.modules.pop('colorsys', None); import beside"
    )
    result = run_python("-m", "shardwright.torch", "code/train.py", cwd=tmp_path)
    assert result.stdout.startswith("0.333"), result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the script"),
        (["missing.py"], "there is no script missing.py"),
        (["--strategy", "zero3", SCRIPT], "invalid choice: 'zero3'"),
    ],
)
def test_bad_arguments(words, message):
    result = run_python("-m", "shardwright.torch", *words)
    assert result.returncode == 2 and message in result.stderr


def test_an_unknown_strategy():
    with pytest.raises(ValueError, match="one of ddp, zero2, fsdp, hsdp, not 'zero3'"):
        enable("zero3")


@pytest.mark.parametrize(
    "lines",
    [
        "import accelerate; print('unharmed'); enable()",
        "print('unharmed'); enable(); import accelerate",
    ],
)
def test_a_changed_library_is_named_with_its_version(tmp_path, lines):
    (tmp_path / "accelerate.py").write_text("__version__ = '7.0.1'")
    result = run_python("-c", f"from shardwright.torch import enable; {lines}", cwd=tmp_path)
    assert result.returncode == 1 and result.stdout == "unharmed\n"
    assert "which accelerate 7.0.1 doesn't have" in result.stderr


def test_a_patch_passes_on_a_name_that_only_a_decorator_takes():
    """As Trainer(tokenizer=) is in transformers 4."""

    class Trainer:
        def __init__(self, model=None, processing_class=None):
            self.given = model, processing_class

        def _save_optimizer_and_scheduler(self):
            pass

    undecorated = Trainer.__init__

    @functools.wraps(undecorated)
    def renaming(*args, tokenizer, **kwargs):
        undecorated(*args, processing_class=tokenizer, **kwargs)

    Trainer.__init__ = renaming
    transformers.serve(Library(types.SimpleNamespace(__name__="old", Trainer=Trainer)))
    assert Trainer("model", tokenizer="words").given == ("model", "words")


@on_ranks(2)
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_what_ddp_must_ignore_stays_each_rank_s_own(strategy):
    rank = torch.distributed.get_rank()
    model = nn.Linear(4, 1)
    nn.init.constant_(model.bias, rank)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["bias"])
    Plan(STRATEGIES[strategy]).apply(model, torch.device("cpu"))
    (DistributedDataParallel(model)(torch.ones(4)) * (rank + 1)).backward()
    assert (model.bias.item(), model.bias.grad.item()) == (rank, rank + 1)
    assert model.weight.grad.mean().item() == 1.5


@on_ranks(2)
def test_the_ddp_with_pytorch_s_names(tmp_path):
    """It leaves a sharded model sharded, and its checkpoints open under the other wrappers."""
    inner, reference = pair("fully_shard")
    model = DistributedDataParallel(inner)
    assert isinstance(inner.head.weight, ShardedTensor)
    optimizer = sgd(model.parameters())
    train(model, optimizer, range(2))
    train(reference, sgd(reference.parameters()), range(2), is_reference=True)
    save_checkpoint(tmp_path / "saved", model, optimizer)
    other = pair("ddp", seed=1)[0]
    load_checkpoint(tmp_path / "saved", other, sgd(other.parameters()))
    assert_same_weights(other, reference)
    outer = nn.Sequential(DistributedDataParallel(Net()))
    outer.load_state_dict({f"0.module.{k}": v for k, v in reference.state_dict().items()})
    assert_same_weights(copy.deepcopy(outer[0]).module, reference)


@on_ranks(4)
def test_a_library_s_mesh_is_given_by_its_shape():
    reference = Net()
    model = copy.deepcopy(reference)
    Plan(STRATEGIES["hsdp"], {"device_mesh": (2, 2)}).apply(model, torch.device("cpu"))
    held = torch.tensor(model.head.weight.to_local().numel())
    torch.distributed.all_reduce(held)
    assert held == 2 * model.head.weight.numel()
    train_both(model, reference)


@on_ranks(2)
def test_a_hook_on_one_block_runs_in_a_compiled_model():
    """Its graph breaks at each block, and the others' code mustn't serve for that one."""

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)

        def forward(self, x):
            return self.layer(x).tanh()

    reference = nn.Sequential(Block(), Block(), Block())
    reference[2].layer.register_forward_hook(lambda _layer, _inputs, output: 2 * output)
    model = copy.deepcopy(reference)
    Plan(STRATEGIES["fsdp"]).apply(model, torch.device("cpu"))
    rows = torch.ones(2, 4, requires_grad=True)
    torch.testing.assert_close(torch.compile(model, backend="eager")(rows), reference(rows))
