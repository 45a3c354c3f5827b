#!/bin/sh
# Makes DIR/train.txt and DIR/held-out.txt, a saying a line, from Debian's fortunes.
# Usage: fortunes.sh DIR [COLLECTION...]. FORTUNES names another folder of collections.
set -eu

[ $# -ge 1 ] || { echo "usage: $0 DIR [COLLECTION...]" >&2 && exit 2; }
out=$1
shift
[ $# -ge 1 ] || set -- art computers cookie definitions education food fortunes humorists kids law \
    literature love magic medicine miscellaneous news people pets platitudes science songs-poems \
    sports wisdom work
folder=${FORTUNES:-/usr/share/games/fortunes}
for name; do
    [ -f "$folder/$name" ] && continue
    echo "$folder/$name is missing. On Debian and Ubuntu, install fortunes." >&2
    exit 1
done

# A line with a lone % ends a saying. Repeats are dropped, so that none is in both files.
mkdir -p "$out"
(cd "$folder" && cat "$@") | LC_ALL=C awk '
    $0 != "%" { saying = saying " " $0; next }
    {
        gsub(/[ \t]+/, " ", saying)
        if (saying ~ /[a-z]/ && saying !~ /[^ -~]/ && !seen[saying]++) print substr(saying, 2)
        saying = ""
    }' >"$out/all.txt"
awk 'NR % 20 != 0' "$out/all.txt" >"$out/train.txt"
awk 'NR % 20 == 0' "$out/all.txt" >"$out/held-out.txt"
rm "$out/all.txt"
