# A few steps of every stage on 100 million rows, to show what reading and preparing them costs.
# Write the log first (3.7 GB): python tests/benchmarks/large_log.py data/large.csv
data: {preset: taobao, path: ../data/large.csv}
tokenizer: {steps: 20}
pretrain: {steps: 10}
teachers: {steps: 5}
calibration: {requests: 512}
distill: {steps: 5}
evaluation: {max_requests: 1000}
