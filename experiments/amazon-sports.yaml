# Amazon Sports and Outdoors (reviews of 2014, He and McAuley), 5-core: 35,598 users and 18,357
# items. Get Sports_and_Outdoors.txt and Sports_and_Outdoors_item2attributes.json from the folder
# data/ of aHuiWang/CIKM2020-S3Rec on GitHub (commit 49a890d). docs/benchmarks.md has our figures
# beside the published ones.
name: amazon-sports
seeds: 3
data:
  preset: sequences
  path: ../data/amazon/Sports_and_Outdoors.txt
  split: leave-one-out
  items: {path: ../data/amazon/Sports_and_Outdoors_item2attributes.json}
evaluation: {cutoffs: [5, 10]}
