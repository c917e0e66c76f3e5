#!/usr/bin/env bash
# Remakes the results in this folder. It needs the logs in data/ (see experiments/) and klmopd[als].
# It can be stopped and run again.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=results/.reference

ablate() { klmopd ablate "$@" --device cpu --out "$work" > /dev/null; }
pair=(--arm kl-mopd --arm mopd)
ours=(--arm posterior-mixture)
others=(--arm forward-kl --arm dynamic-weights --arm pre-averaged --arm constant-weights)

ablate experiments/taobao.yaml --seeds 5 --all
for log in simulated-shop tmall-sale; do
  ablate "experiments/$log.yaml" --seeds 5 "${pair[@]}" "${others[@]}" "${ours[@]}"
done
for log in online-retail kuairand; do
  ablate "experiments/$log.yaml" --seeds 5 "${pair[@]}" "${others[@]}" "${ours[@]}" --baseline all
done
for log in simulated-shop taobao; do
  ablate "experiments/$log.yaml" --seeds 3 "${pair[@]}" --front
done
for log in taobao online-retail; do
  ablate "experiments/$log-plain-student.yaml" --seeds 5 "${pair[@]}" "${ours[@]}"
done
for log in beauty sports; do
  klmopd train "experiments/amazon-$log.yaml" --seeds 3 --device cpu --out "$work" > /dev/null
done
klmopd tune experiments/kuairand.yaml --trials 8 --device cpu --out "$work" > "$work/tuned.yaml"
ablate "$work/tuned.yaml" --seeds 5 "${pair[@]}"

for folder in "$work"/*/; do
  kept="results/reference/$(basename "$folder")"
  mkdir -p "$kept"
  for file in "$folder"/{*.csv,experiment.json,runs.jsonl,spec.yaml}; do
    if [ -e "$file" ]; then cp "$file" "$kept"; fi
  done
  for large in "$kept"/{user_groups,front_groups,curves}.csv; do
    if [ -e "$large" ]; then gzip -9nf "$large"; fi
  done
done
