#!/bin/sh
# The tests that need a GPU, from the kit in $1 and with the Python in $2, under
# with-gpu-libraries.sh. The likeliest to fail come first. All run, whatever fails, until
# GPU_TEST_SECONDS are used up.
set -u
cd "$(dirname "$0")/.."
kit=$(realpath "$1")
python=$2
deadline=$(($(date +%s) + ${GPU_TEST_SECONDS:-560}))
export SW_TEST_DEVICE=cuda SHARDWRIGHT_BUILD="$kit" SW_TEST_TIMEOUT_S=45 PATH="$kit:$PATH"

failed= unfit= late=
# check GPUS SECONDS COMMAND...: what it needs, and the most that it may take.
check() {
    gpus=$1 limit=$2 started=$(date +%s)
    shift 2
    if [ "$gpus" -gt "$GPU_COUNT" ]; then
        unfit="$unfit\n  $* (needs $gpus GPUs)"
        return
    fi
    [ $((started + limit)) -le "$deadline" ] || limit=$((deadline - started))
    if [ "$limit" -lt 5 ]; then
        late="$late\n  $*"
        return
    fi
    echo "=== $*"
    timeout -k 5 "$limit" "$@" </dev/null
    case $? in
    0) ;;
    124 | 137) failed="$failed\n  $* (stopped after $limit s)" ;;
    *) failed="$failed\n  $*" ;;
    esac
    echo "=== $(($(date +%s) - started)) s"
}
check_python() {
    limit=$1
    shift
    check 1 "$limit" "$python" -m pytest -v -rfEs --tb=short -p no:cacheprovider "$@"
}
training=tests/python/test_cuda_training.py
devices=tests/python/binding/test_devices.py

check 1 60 shardwright check --device cuda -n 1
check_python 45 $training -k "eval or predict"
check_python 120 $devices -m any_device -k "not messages"

# Those have run the trial of the kernels, which would cost each further process a second or two.
export SHARDWRIGHT_TEST_TRIAL=0
check 1 30 comm_test_conformance 'peer/2*'
check 1 30 engine_test_property peer/2
check 1 120 gpu_test_ops
check_python 150 $training -k "not eval and not predict"
check 1 60 shardwright check --device cuda -n 2
check 2 60 env SHARDWRIGHT_MAPPING=0 shardwright check --device cuda -n 2
check 2 30 comm_test_conformance 'nccl/2*'
check 2 30 engine_test_property nccl/2
check 1 15 device_test_kernels
check 1 30 engine_test_writes peer/2
check 1 45 optim_test_algorithms peer/3
check 1 45 checkpoint_test_meshes peer/3 a_run_goes_on_on_any_mesh
check_python 150 -m any_device -k "not messages" --continue-on-collection-errors \
    $(grep -l any_device tests/python/binding/test_*.py | grep -v $devices)
check 1 30 engine_test_property peer/1
check 1 30 engine_test_property staged/2
check 1 45 engine_test_summon 'peer/4*'
check 2 30 engine_test_writes nccl/2
check 3 45 optim_test_algorithms nccl/3
check 3 45 checkpoint_test_meshes nccl/3 a_run_goes_on_on_any_mesh
check 4 45 engine_test_property 'nccl/4*'
check 4 45 engine_test_summon 'nccl/4*'

[ "$GPU_COUNT" -gt 1 ] || echo "With one GPU, ranks shared it: NCCL, copies between GPUs and the" \
    "binding under the nccl backend were not tested."
[ -z "$unfit" ] || printf 'Skipped for want of GPUs:%b\n' "$unfit"
[ -z "$late" ] || printf 'Not run for lack of time; raise GPU_TEST_SECONDS:%b\n' "$late"
[ -z "$failed" ] || printf 'These failed:%b\n' "$failed"
[ -z "$failed$late" ] && echo "All that ran passed."
