name: simulated-shop
data:
  path: null
  columns: null
  event: null
  header: []
  nested: null
  sheet: null
  encoding: utf-8
  time_format: null
  decimal: null
  missing: []
  preset: null
  files: []
  simulate: {users: 2400, items: 1000, days: 90, seed: 0}
  items: null
  start: null
  end: null
  ignore_events: []
  sample_users: 1.0
  min_item_count: 1
  min_user_count: 1
  k_core: 1
  split: [70.0, 20.0, 10.0]
objectives:
  click:
    events: [view]
    weight: []
    importance: 1.0
  revenue:
    events: [buy]
    weight: [price, quantity]
    importance: 1.0
tokenizer: {steps: 180, batch_size: 512, learning_rate: 0.005, levels: 3, codebook_size: 32,
  embeddings: null, ids: null, text_model: null}
model: {backbone: compact, copy_history: true, width: 64, encoder_layers: 2, decoder_layers: 2,
  heads: 4, head_size: 16, feed_forward: 128, dropout: 0.0, max_history: 50, max_copies: 256,
  suggestions: 48}
pretrain: {steps: 175, batch_size: 512, learning_rate: 0.006}
teachers: {steps: 53, batch_size: 512, learning_rate: 0.002, max_passes: 3.0, model: null}
calibration: {requests: 8192}
distill: {steps: 35, batch_size: 256, learning_rate: 0.002, rollouts: null}
refresh: {steps: null, batch_size: null, learning_rate: null}
arms: {}
evaluation:
  beam: 50
  cutoffs: [10, 20]
  window: test
  max_requests: 100000
  exclude_seen: false
compute: {micro_batch: null, search_batch: null}
tuning:
  ranges: {}
  trials: {}
