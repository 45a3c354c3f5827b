#!/bin/sh
# Makes the Python environment of the tests, linters and benchmarks, unless it is there already.
# It lies in the user's cache folder, where all checkouts with the same requirements share it.
# With --path, only prints its interpreter. SHARDWRIGHT_PYTHON names another one to use instead.
# With --oldest first, the environment is a second one, with the oldest PyTorch that is supported.
set -eu

requirements=$(dirname "$0")/requirements.txt
if [ "${1-}" = --oldest ]; then
    requirements=$(dirname "$0")/requirements-oldest.txt
    unset SHARDWRIGHT_PYTHON
    shift
fi
folder=${XDG_CACHE_HOME:-$HOME/.cache}/shardwright/python-$(sha256sum <"$requirements" | cut -c1-12)

if [ "${1-}" = --path ]; then
    echo "${SHARDWRIGHT_PYTHON:-$folder/bin/python}"
    exit 0
fi
[ -z "${SHARDWRIGHT_PYTHON-}" ] || exit 0

mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
[ ! -f "$folder/.complete" ] || exit 0

# conda-forge has a PyTorch without the gigabytes of GPU libraries that pip's brings.
create_with_micromamba() {
    command -v micromamba >/dev/null || return 1
    torch=$(sed -n 's/^torch==//p' "$requirements")
    micromamba create -q -y -p "$folder" -c conda-forge python=3.12 "pytorch-cpu=$torch" numpy pip
}

echo "Setting up PyTorch in $folder; this happens once." >&2
rm -rf "$folder"
create_with_micromamba || python3 -m venv --clear "$folder"
"$folder/bin/python" -m pip install -q -r "$requirements"
touch "$folder/.complete"
