"""The shared library: its symbols, its headers, and its examples with what they print."""

import re
import shutil
import tempfile
from pathlib import Path

from recording import run, write

EXAMPLES = {
    "ema": (["ema.c", "mlp.c"], 3),
    "evaluate_on_one_rank": (["evaluate_on_one_rank.c", "mlp.c"], 2),
    "mixed_precision": (["mixed_precision.c", "mlp.c"], 3),
    "parameters": (["parameters.c", "mlp.c"], 2),
    "replicas": (["replicas.c", "mlp.c"], 4),
    "regression": (["standalone/regression.c"], 2),
}
QUOTED_ERROR = re.compile(r"(?<=after a write on one rank alone:).*")  # wording is no promise


def soname(build):
    section = run("readelf", "-d", build / "libshardwright.so", env={"LC_ALL": "C"}).stdout
    return re.search(r"soname: \[(.*)\]", section)[1]


def symbols(build):
    listing = run("nm", "-D", "--defined-only", build / "libshardwright.so").stdout
    return sorted(line.split()[-1] for line in listing.splitlines())


def example_output(release, sources, ranks, build, scratch):
    """The lines of a release's example, with that release's headers and the library of `build`."""
    program = scratch / "example"
    sources = [release / "examples" / name for name in sources]
    linking = [f"-L{build}", f"-Wl,-rpath,{build}", "-lshardwright", "-lm"]
    options = ["-O1", "-ffp-contract=off", f"-I{release / 'include'}"]
    run("cc", *options, *sources, "-o", program, *linking)
    printed = run(build / "shardwright", "run", "-n", ranks, "--", program).stdout
    return QUOTED_ERROR.sub("", printed).splitlines()


def record(tree, release):
    build = tree / "build"
    shutil.copytree(tree / "include", release / "include")
    others = shutil.ignore_patterns("torch", "CMakeLists.txt")
    shutil.copytree(tree / "examples", release / "examples", ignore=others)
    write(release / "library.json", {"soname": soname(build), "symbols": symbols(build)})
    examples = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, (sources, ranks) in EXAMPLES.items():
            output = example_output(release, sources, ranks, build, Path(scratch))
            examples[name] = {"sources": sources, "ranks": ranks, "output": output}
    write(release / "examples.json", examples)
