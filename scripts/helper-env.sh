#!/bin/sh
# Gives the command a Python with what chat templates and Parquet need, in the user's cache folder,
# where it looks for one. Other data needs none, so a failure here is only a warning.
set -eu

[ -z "${SHARDWRIGHT_PYTHON-}" ] || exit 0
folder=${XDG_CACHE_HOME:-$HOME/.cache}/shardwright/helper
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
! "$folder/bin/python" -I -c 'import jinja2, pyarrow' 2>/dev/null || exit 0

echo "Setting up Jinja2 and pyarrow in $folder; this happens once." >&2
python3 -m venv --clear "$folder" &&
    "$folder/bin/python" -I -m pip install -q --disable-pip-version-check 'jinja2>=3.1.6' 'pyarrow>=20' &&
    exit 0
rm -rf "$folder"
echo "That failed. Chats, Parquet and Arrow need a python3 that has both; other data needs none." >&2
