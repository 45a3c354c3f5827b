"""Records a release as a folder beside this file, which the tests hold later versions to."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from recording import FOLDER, binding, flags, library, outputs, python_names, run, trainer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="the release's sources, after `make` in them")
    tree = parser.parse_args().tree.resolve()
    try:
        version = run(tree / "build/shardwright", "--version").stdout.split()[-1]
    except (OSError, subprocess.SubprocessError) as error:
        parser.error(f"{error}; run make in {tree} first")
    if (FOLDER / version).exists():
        parser.error(f"{version} is recorded already, and a record never changes")
    with tempfile.TemporaryDirectory() as scratch:
        for part in [library, flags, trainer, outputs, python_names, binding]:
            print(part.__name__, file=sys.stderr)
            part.record(tree, Path(scratch))
        shutil.copytree(scratch, FOLDER / version).chmod(0o755)


if __name__ == "__main__":
    main()
