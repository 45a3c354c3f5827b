#!/bin/sh
# Runs $2 and on with the cuBLASLt and NCCL of the PyTorch in the Python $1. Where they came with
# PyTorch, our programs would not find them. It also sets GPU_COUNT.
set -eu
python=$1
shift

if ! found=$("$python" -c '
import sys, torch
if not torch.cuda.is_available():
    sys.exit(1)
square = torch.ones(8, 8, device="cuda")
torch.nn.functional.linear(square, square, square[0]).cpu()
files = open("/proc/self/maps").read().split()
print(torch.cuda.device_count())
for name in ["/libcublasLt.so", "/libnccl.so"]:
    print(next((file for file in files if name in file), ""))'); then
    echo "$python has no PyTorch that sees a GPU. Name another with GPU_PYTHON=PATH." >&2
    exit 1
fi
export GPU_COUNT="$(echo "$found" | sed -n 1p)"
cublas=$(echo "$found" | sed -n 2p)
nccl=$(echo "$found" | sed -n 3p)
[ -z "$cublas" ] || export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${cublas%/*}"
[ -z "$nccl" ] || export SHARDWRIGHT_NCCL="${SHARDWRIGHT_NCCL:-$nccl}"
exec "$@"
