#!/bin/sh
# The tests that need a GPU, from the kit in $1 and with the Python in $2. All run, whatever fails.
set -u
cd "$(dirname "$0")/.."
kit=$(realpath "$1")
python=$2

if ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    echo "$python has no PyTorch that sees a GPU. Name another with GPU_PYTHON=PATH." >&2
    exit 1
fi
export SW_TEST_DEVICE=cuda SHARDWRIGHT_BUILD="$kit"
# Where NCCL came with PyTorch, the C tests would not find it.
nccl=$("$python" -c 'import torch; print(*{word for word in open("/proc/self/maps").read().split()
                                          if "libnccl.so" in word})')
[ ! -f "$nccl" ] || export SHARDWRIGHT_NCCL="${SHARDWRIGHT_NCCL:-$nccl}"

failed=
check() {
    echo "=== $*"
    "$@" || failed="$failed
$*"
}

check "$kit/device_test_kernels"
check "$kit/gpu_test_ops"
# Jobs that need more GPUs than there are say so, and are skipped.
check "$kit/comm_test_conformance" '*/2'
for jobs in peer/1 peer/2 staged/2 nccl/2 'nccl/4*'; do
    check "$kit/engine_test_property" "$jobs"
done
for world in peer nccl; do
    check "$kit/engine_test_writes" "$world/2"
    check "$kit/engine_test_summon" "$world/4*"
    check "$kit/optim_test_algorithms" "$world/3"
    check "$kit/checkpoint_test_meshes" "$world/3" a_run_goes_on_on_any_mesh
done
check "$python" -m pytest -q tests/python/test_cuda_training.py
check "$python" -m pytest -q -m any_device -k 'not messages' tests/python/binding

[ -n "$failed" ] || { echo "All passed." && exit 0; }
echo "These failed:$failed" >&2
exit 1
