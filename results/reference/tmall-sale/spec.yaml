name: tmall-sale
data:
  path: ../../../data/tmall-sale.csv.gz
  columns: {user: user, item: item, time: timestamp, event: type, order: null}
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
  simulate: null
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
  interest:
    events: [cart, fav]
    weight: []
    importance: 1.0
  purchase:
    events: [buy]
    weight: []
    importance: 1.0
tokenizer: {steps: 631, batch_size: 512, learning_rate: 0.005, levels: 4, codebook_size: 32,
  embeddings: null, ids: null, text_model: null}
model: {backbone: compact, copy_history: true, width: 64, encoder_layers: 2, decoder_layers: 2,
  heads: 4, head_size: 16, feed_forward: 128, dropout: 0.0, max_history: 50, max_copies: 256,
  suggestions: 48}
pretrain: {steps: 420, batch_size: 1024, learning_rate: 0.006}
teachers: {steps: 163, batch_size: 512, learning_rate: 0.002, max_passes: 3.0, model: null}
calibration: {requests: 8192}
distill: {steps: 68, batch_size: 512, learning_rate: 0.002, rollouts: null}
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
