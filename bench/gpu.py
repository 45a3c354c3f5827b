"""BERT-base and GPT-2 in bf16 on GPUs: the trainer and the binding beside PyTorch's DDP.

The weights are random, so nothing is downloaded. Contenders run one after another."""

import subprocess
import sys

from bench import contenders, harness, tables
from bench.measure import Measurement, RunFailed, measure
from bench.workloads import Job, Workload, prepare, product_flops

BERT = {"model_type": "bert", "vocab_size": 30522, "num_hidden_layers": 12, "hidden_size": 768}
BERT |= {"intermediate_size": 3072, "num_attention_heads": 12}
GPT2 = {"model_type": "gpt2", "vocab_size": 50257, "n_layer": 12, "n_embd": 768, "n_head": 12}
MODELS = {
    "bert": Workload("BERT-base, 32 × 512", None, 32, 512, BERT),
    "gpt2": Workload("GPT-2, 16 × 1024", None, 16, 1024, GPT2),
}
THEIRS = {"ddp": "PyTorch, eager", "ddp+compile": "PyTorch, compiled"}
NAMES = {contenders.OURS: "shardwright", "shardwright-ddp": "the binding, eager", **THEIRS}
TITLES = ["work", "trainer", "ms a step", "tokens a second", "of peak", "times the faster PyTorch"]
# NVIDIA's figures for dense bf16, by a part of the GPU's name.
PEAK_TFLOPS = {"H100 80GB HBM3": 989.0, "H200": 989.0, "A100": 312.0}


def gpu_name() -> str:
    """Asked in another process, so that this one holds no memory of the GPU."""
    code = "import torch; print(torch.cuda.get_device_name())"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{sys.executable} has no PyTorch that sees a GPU")
    return result.stdout.strip()


def rows_for(
    title: str, job: Job, runs: dict[str, Measurement], ranks: int, peak_tflops: float | None
) -> list[list[str]]:
    theirs = min((run.seconds for name, run in runs.items() if name in THEIRS), default=None)
    return [
        [
            title,
            NAMES[name],
            f"{1000 * run.seconds:.1f}",
            f"{ranks * job.samples * job.length / run.seconds:,.0f}",
            f"{product_flops(job) / run.seconds / peak_tflops / 1e12:.0%}" if peak_tflops else "",
            f"{theirs / run.seconds:.2f}" if theirs else "",
        ]
        for name, run in runs.items()
    ]


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.set_defaults(ranks=1)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--trainers", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument("--steps", type=harness.positive, default=30, help="timed; default 30")
    parser.add_argument("--limit", type=float, default=180, help="seconds a run; default 180")
    parser.add_argument("--peak-tflops", type=float, help="of one GPU in dense bf16")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a check")
    args = parser.parse_args()
    device = gpu_name() if args.device == "cuda" else "the CPU"
    peak = args.peak_tflops or next((t for name, t in PEAK_TFLOPS.items() if name in device), None)
    setting = contenders.Setting(args.shardwright, "bf16", args.ranks, args.device)
    failures = []
    for model in args.models:
        runs = {}
        with harness.scratch_folder() as scratch:
            job = prepare(MODELS[model], args.tiny, scratch)
            for name in args.trainers:
                harness.say(f"{MODELS[model].title} on {device}: {NAMES[name]}")
                is_native = name == contenders.OURS
                who = (
                    contenders.native(job, setting)
                    if is_native
                    else contenders.peer(name, job, setting)
                )
                try:
                    runs[name] = measure(who, scratch, args.steps, args.limit)
                except RunFailed as failure:
                    failures.append(f"{model}, {NAMES[name]}:\n{failure}")
        rows = rows_for(MODELS[model].title, job, runs, args.ranks, peak)
        harness.save(args, "gpu", f"{MODELS[model].title} on {device}", rows)
        print(tables.table(TITLES, rows))
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
