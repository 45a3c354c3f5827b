#!/bin/sh
# Unpacks Debian's arm64 builds of jansson and xxHash into a folder: arm-libraries.sh FOLDER
# It keeps package lists of its own, so the system gains no architecture and root is not needed.
set -eu

mkdir -p "$1/lists/partial" "$1/cache"
cd "$1"
[ ! -e .complete ] || exit 0

arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status=/dev/null \
        -o Dir::State::lists="$PWD/lists" -o Dir::Cache="$PWD/cache" "$@"
}

arm_apt update || true
if ! arm_apt download libjansson-dev libxxhash-dev; then
    echo "apt's sources have no arm64 packages. Unpack libjansson-dev and libxxhash-dev for arm64" \
        "into $PWD, and create the file .complete there." >&2
    exit 1
fi
for package in ./*.deb; do dpkg-deb -x "$package" .; done
rm -rf ./*.deb lists cache
touch .complete
