# TIGER's recipe (arXiv 2305.05065) on Amazon Beauty, for a GPU: its network, 20 items of history,
# IDs made from the items' text, no copying, and up to 200,000 steps of 256 rows. The optimiser and
# its schedule are ours. TIGER's own IDs are not public, so these are LETTER's. Get both files from
# the folder data/Beauty/ of HonghuiBao2000/LETTER on GitHub (commit 8d0154e). They hold the
# sequences of amazon-beauty.yaml, but number the items from 0, so do not mix the two sets of files.
name: amazon-beauty-tiger
data:
  preset: sequences
  path: ../data/amazon/Beauty.inter.json
  split: leave-one-out
tokenizer:
  ids: ../data/amazon/Beauty.index.json
model:
  backbone: tiger
  copy_history: false
  max_history: 20
pretrain: {steps: 200000, batch_size: 256, learning_rate: 0.0005}
arms:
  joint-sft: {learning_rate: 0.0002}
evaluation: {cutoffs: [5, 10], exclude_seen: false}
