# Amazon Beauty (reviews of 2014, He and McAuley), 5-core: 22,363 users and 12,101 items. Get
# Beauty.txt and Beauty_item2attributes.json from the folder data/ of aHuiWang/CIKM2020-S3Rec on
# GitHub (commit 49a890d). docs/benchmarks.md has our figures beside the published ones.
name: amazon-beauty
seeds: 3
data:
  preset: sequences
  path: ../data/amazon/Beauty.txt
  split: leave-one-out
  items: {path: ../data/amazon/Beauty_item2attributes.json}
evaluation: {cutoffs: [5, 10]}
