"""Runs the `shardwright` command that the package carries."""

import os
import signal
import sys

from shardwright._native import find_file


def main() -> None:
    command = find_file("bin", "shardwright")
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # This environment has the packages that chat templates and Parquet need.
    if not os.environ.get("SHARDWRIGHT_PYTHON"):
        os.environ["SHARDWRIGHT_PYTHON"] = sys.executable
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
