"""run_cases.py OUT CASE...: a case that ends in @FOLDER resumes from that earlier OUT."""

import gc
import sys
from pathlib import Path

import hugging_face
import refusals
import with_lightning

gc.freeze()  # the libraries collect often, which their own objects make slow
CASES = hugging_face.CASES | with_lightning.CASES | {"refusals": refusals.record_all}
CASES["enable_fsdp"] = lambda: sys.modules["shardwright.torch"].enable("fsdp")  # saves a job

for word in sys.argv[2:]:
    name, _, earlier = word.partition("@")
    CASES[name](**{"resume": Path(earlier)} if earlier else {})
