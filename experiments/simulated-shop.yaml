# The default experiment: a simulated shop, generated in memory. Its results say nothing about
# any real shop. Copy this file to start a spec of your own; docs/data.md describes `data`.
name: simulated-shop

data:
  simulate: {users: 2400, items: 1000, days: 90, seed: 0}   # about 22 rows a user
  # items: simulated                                         # adds its product table
  # For a log of your own, in place of `simulate`:
  # path: events.csv.gz                                      # relative to this file
  # columns: {user: user_id, item: sku, time: ts, event: action}

objectives:   # two or more; each gets a teacher
  click: {events: [view]}
  revenue: {events: [buy], weight: [price, quantity]}        # the product of these columns

# Every other key has a default that suits the log's size; `klmopd check` shows them. For example:
# seeds: 3
# tokenizer: {levels: 4, codebook_size: 32}
# model: {backbone: compact, copy_history: true, max_history: 50}
# pretrain: {steps: 1000}                                    # also batch_size and learning_rate
# teachers: {steps: 200}
# calibration: {requests: 8192}
# distill: {steps: 200}
# arms:
#   forward-kl: {learning_rate: 0.001}                       # over the settings of `distill`
# evaluation: {beam: 50, cutoffs: [10, 20], window: test}    # tune with window: validation
