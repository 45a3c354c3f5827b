#!/bin/sh
# Runs one fuzzer for FUZZ_SECONDS: run.sh PROGRAM. Its corpus and findings are kept beside it, and
# `PROGRAM FINDING` repeats one.
set -eu
mkdir -p "$1.corpus"
FUZZ_SEEDS="$1.corpus" exec "$1" "$1.corpus" -artifact_prefix="$1." -verbosity=0 \
    -max_total_time="${FUZZ_SECONDS:-6}" -max_len=8192 -timeout=60 -print_final_stats=1
