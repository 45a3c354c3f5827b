"""The binding's checkpoints, beside a copy of the script that saved them and can resume them."""

import shutil
import sys
from pathlib import Path

from recording import python_environment, run


def record(tree, release):
    (release / "binding").mkdir()
    script = shutil.copy(
        Path(__file__).with_name("binding_script.py"), release / "binding/script.py"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run(*torchrun, script, release / "binding", env=python_environment(tree))
