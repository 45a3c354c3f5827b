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
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
