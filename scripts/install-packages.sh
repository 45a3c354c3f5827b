#!/bin/sh
# Installs the system packages that a task lacks: install-packages.sh build|demo|test|bench|hosts|gpu|profile|arm|lint
# Only apt-get runs under sudo. Where it can't be used, this prints what to install.
set -eu

build="gcc libc6-dev cmake ninja-build pkg-config ca-certificates libdnnl-dev libjansson-dev
       libxxhash-dev libutf8proc-dev libpcre2-dev libcurl4-openssl-dev libssl-dev zlib1g-dev
       libzstd-dev liblzma-dev"

case "${1-}" in
build) wanted=$build ;;
demo) wanted="$build python3 python3-venv fortunes fortunes-min" ;;
test) wanted="$build g++ libcmocka-dev strace python3 python3-venv openmpi-bin libopenmpi-dev mpich libmpich-dev
              iproute2 groff-base fortunes fortunes-min dataset-fashion-mnist clang libclang-rt-dev" ;;
bench) wanted="$build g++ python3 python3-dev python3-venv libtcmalloc-minimal4 fortunes fortunes-min" ;;
hosts) wanted="$build python3 python3-venv libtcmalloc-minimal4 openmpi-bin libopenmpi-dev iproute2" ;;
gpu) wanted="$build g++ libcmocka-dev" ;;
profile) wanted="$build python3 python3-venv linux-perf" ;;
arm) wanted="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user" ;;
lint) wanted="clang-format clang-tidy python3 python3-venv" ;;
*) echo "usage: $0 build|demo|test|bench|hosts|gpu|profile|arm|lint" >&2 && exit 2 ;;
esac

# The same software may have come from elsewhere, so the build gets its chance if it can start.
go_on_if_possible() {
    command -v cmake >/dev/null && command -v "${CC:-cc}" >/dev/null || exit 1
    echo "Going on with what is installed." >&2
    exit 0
}

if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
    echo "This needs your system's equivalents of these Debian packages:" $wanted >&2
    go_on_if_possible
fi

missing=
for package in $wanted; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ]; then
    sudo=
elif [ -t 0 ]; then
    sudo=sudo
else
    sudo="sudo -n" # nobody is there to type a password
fi

echo "Installing:$missing" >&2
export DEBIAN_FRONTEND=noninteractive
if [ -z "$sudo" ] || command -v sudo >/dev/null; then
    # One unreachable source fails the update, though the others may have all that is needed.
    $sudo apt-get update -qq || true
    $sudo apt-get install -y -qq --no-install-recommends $missing >/dev/null && exit 0
fi
echo "Could not install them. As root, run: apt-get install$missing" >&2
go_on_if_possible
