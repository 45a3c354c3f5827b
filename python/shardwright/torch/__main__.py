"""Runs a script as if it began with shardwright.torch.enable()."""

import argparse
import os
import runpy
import sys

from shardwright.torch._integrations.enabling import enable
from shardwright.torch._integrations.plan import STRATEGIES, chosen


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="torchrun [OPTIONS] -m shardwright.torch",
        description="Runs an unedited script with shardwright in the place of PyTorch's wrappers.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--strategy",
        choices=list(STRATEGIES),
        help="for a model that Accelerate, Trainer or Lightning would wrap (default: theirs)",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="SCRIPT ARGS")
    options = parser.parse_args()
    if not options.words:
        parser.error("name the script to run")
    script = options.words[0]
    if not options.is_module and not os.path.exists(script):
        parser.error(f"there is no script {script}")

    enable(options.strategy)
    flags = ("--strategy", options.strategy) if options.strategy else ()
    chosen.command = ("-m", "shardwright.torch", *flags)
    sys.argv = options.words
    if options.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        if not getattr(sys.flags, "safe_path", False):  # -m has put the current folder there
            sys.path[0] = os.path.dirname(os.path.realpath(script))
        runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
