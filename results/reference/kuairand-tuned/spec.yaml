name: kuairand-tuned
data:
  path: ../../../data/kuairand.csv.gz
  columns: {user: user_id, item: video_id, time: time_ms, event: null, order: null}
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
  click:
    events: []
    weight: [is_click]
    importance: 1.0
  watch_time:
    events: []
    weight: [long_view, play_time_ms]
    importance: 1.0
tokenizer: {steps: 242, batch_size: 512, learning_rate: 0.005, levels: 3, codebook_size: 32,
  embeddings: null, ids: null, text_model: null}
model: {backbone: compact, copy_history: true, width: 64, encoder_layers: 2, decoder_layers: 2,
  heads: 4, head_size: 16, feed_forward: 128, dropout: 0.0, max_history: 50, max_copies: 256,
  suggestions: 96}
pretrain: {steps: 258, batch_size: 512, learning_rate: 0.0141}
teachers: {steps: 105, batch_size: 512, learning_rate: 0.00742, max_passes: 4.04,
  model: null}
calibration: {requests: 8192}
distill: {steps: 56, batch_size: 256, learning_rate: 0.002, rollouts: null}
refresh: {steps: null, batch_size: null, learning_rate: null}
arms:
  dynamic-weights: {steps: 171, batch_size: null, learning_rate: 0.000925, gamma: null,
    rollouts: null}
  forward-kl: {steps: 56, batch_size: null, learning_rate: 0.002, gamma: null, rollouts: null}
  joint-sft: {steps: 470, batch_size: null, learning_rate: 0.0221, gamma: null, rollouts: null}
  kl-mopd: {steps: 87, batch_size: null, learning_rate: 0.0073, gamma: null, rollouts: null}
  mopd: {steps: 122, batch_size: null, learning_rate: 0.0023, gamma: null, rollouts: null}
  pre-averaged: {steps: 142, batch_size: null, learning_rate: 0.000618, gamma: null,
    rollouts: null}
evaluation:
  beam: 50
  cutoffs: [10, 20]
  window: test
  max_requests: 100000
  exclude_seen: true
compute: {micro_batch: null, search_batch: null}
tuning:
  ranges: {}
  trials: {shared: 8, kl-mopd: 8, mopd: 8, forward-kl: 8, dynamic-weights: 8, pre-averaged: 8,
    joint-sft: 8}
