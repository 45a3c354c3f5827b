#!/bin/sh
# Makes gpu-kit.tar.gz: the command, the library and the C tests for GPUs, with every library that
# they need but the C runtime and NVIDIA's. It needs nvcc and no GPU. Beside the same sources on
# another machine, that file saves the build. Either way it is unpacked in the folder $1/kit.
set -eu
cd "$(dirname "$0")/.."
build=$1
kit=$build/kit

digest=$(find CMakeLists.txt cmake include src tests/c tests/cuda -type f ! -name '*.pyc' |
    LC_ALL=C sort | xargs sha256sum | sha256sum)
rm -rf "$kit"
mkdir -p "$kit"
if [ -f gpu-kit.tar.gz ]; then
    tar -xzf gpu-kit.tar.gz -C "$kit"
    [ "$(cat "$kit/digest")" != "$digest" ] || exit 0
    echo "gpu-kit.tar.gz is of other sources, so it is made again." >&2
    rm -rf "${kit:?}"/*
fi

tests="device_test_kernels comm_test_conformance engine_test_property engine_test_writes
       engine_test_summon optim_test_algorithms checkpoint_test_meshes gpu_test_ops"
scripts/install-packages.sh gpu
# Unlike RUNPATH, RPATH also serves the libraries of our libraries.
cmake -S . -B "$build" --log-level=WARNING -DSW_CUDA=ON -DSW_WITH_MPI=OFF -DSW_BUILD_TESTS=ON \
    '-DCMAKE_BUILD_RPATH=$ORIGIN/lib' -DCMAKE_EXE_LINKER_FLAGS=-Wl,--disable-new-dtags \
    -DCMAKE_SHARED_LINKER_FLAGS=-Wl,--disable-new-dtags ${CMAKE_FLAGS-}
cmake --build "$build" -j "${JOBS:-2}" --target shardwright_command shardwright_library $tests

for name in shardwright libshardwright.so $tests; do
    strip -o "$kit/$name" "$(find -L "$build" -path "$kit" -prune -o -type f -name "$name" -print)"
done
libraries=$(ldd "$kit"/* | awk '$2 == "=>" { print $3 }' | sort -u |
    grep -Ev '/lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so')
mkdir "$kit/lib"
cp -L $libraries "$kit/lib"
echo "$digest" >"$kit/digest"
tar -czf gpu-kit.tar.gz -C "$kit" .
