#!/bin/sh
# Prints the values of SHARDWRIGHT_MAX_ISA that this machine can run, lowest first. It asks the code
# that chooses among them, from the build in the folder $1.
set -eu
sources=$(dirname "$0")/..
${CC:-cc} -I"$sources/include" -I"$sources/src" -o "$1/isa_levels" \
    -x c - -x none "$1/src/base/libsw_base.a" <<'END'
#include <stdio.h>

#include "base/cpu.h"

int main(void)
{
    for (sw_isa isa = SW_ISA_BASELINE; isa <= sw_cpu_isa(); isa++) puts(sw_isa_name(isa));
    return 0;
}
END
"$1/isa_levels"
