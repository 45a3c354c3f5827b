#!/bin/sh
# Prints the folder of an Open MPI 5, for the tests of lost hosts. SW_OPEN_MPI_5 may name one.
# Otherwise micromamba installs one in the user's cache folder, once.
set -eu

[ -z "${SW_OPEN_MPI_5-}" ] || { echo "$SW_OPEN_MPI_5" && exit; }
folder=${XDG_CACHE_HOME:-$HOME/.cache}/shardwright/open-mpi-5
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
if [ ! -e "$folder/.complete" ]; then
    rm -rf "$folder"
    micromamba create -y -q -p "$folder" -c conda-forge openmpi=5 >&2 || {
        echo "Open MPI 5 can't be installed; get micromamba, or name a folder in SW_OPEN_MPI_5." >&2
        exit 1
    }
    touch "$folder/.complete"
fi
echo "$folder"
