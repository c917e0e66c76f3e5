#!/usr/bin/env bash
# Remakes the results in this folder. Put the three logs in data/ first: see experiments/.
# It can be stopped and run again. JOBS sets how many seeds run at once, each on one core.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=results/.reference

studies() {
  for copying in "" "--set model.copy_history=false"; do
    for spec in experiments/{online-retail,kuairand,taobao}.yaml ""; do
      echo "$spec --all $copying"
    done
  done
  echo experiments/kuairand-reg4rec-style.yaml
  echo experiments/kuairand-small-tiger.yaml
}

studies | while read -r study; do
  for seed in 0 1 2 3 4; do echo "$study --seed $seed --device cpu --out $work"; done
done | OMP_NUM_THREADS=1 xargs -L 1 -P "${JOBS:-2}" klmopd ablate > /dev/null

for folder in "$work"/*/; do
  kept="results/reference/$(basename "$folder")"
  mkdir -p "$kept"
  cp "$folder"/{*.csv,experiment.json,runs.jsonl,spec.yaml} "$kept"
  for large in "$kept"/{user_groups,front_groups,curves}.csv; do
    if [ -e "$large" ]; then gzip -9nf "$large"; fi
  done
done
