#!/bin/sh
# Trains a small BERT on English sayings, on two ranks: demo.sh BUILD_FOLDER [FLAG of train...]
set -eu

shardwright=$1/shardwright
folder=$1/demo
shift
"$(dirname "$0")/fortunes.sh" "$folder"

show_and_run() {
    printf '\n$ %s\n' "$*"
    "$@"
}

# With short samples and Muon, the model learns to use a word's neighbours within a minute.
show_and_run "$shardwright" train -n 2 --model bert-tiny --data "$folder/train.txt" \
    --optimizer muon --seq-len 16 --batch-size 128 --micro-batch-size 64 --dropout 0 \
    --eval-data "$folder/held-out.txt" --eval-at-start --out "$folder/run" --overwrite "$@"

losses=$(sed -n 's/^{"event":"eval","step":[0-9]*,"loss":\([0-9.]*\).*/\1/p' \
    "$folder/run/metrics.jsonl")
echo "$losses" | awk 'NR == 1 { first = $1 }
    END { printf "\nHeld-out loss: %.2f before training, %.2f after.\n", first, $1 }'

text="It is one of [MASK] best things in the world."
printf '\n$ %s\n' "$shardwright predict --model $folder/run/model --top 3 \"$text\""
"$shardwright" predict --model "$folder/run/model" --top 3 "$text"
printf '\nPlots of the run: %s\n' "$folder/run/report.html"
