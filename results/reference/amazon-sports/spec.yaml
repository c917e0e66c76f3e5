name: amazon-sports
data:
  path: ../../../data/amazon/Sports_and_Outdoors.txt
  columns: {user: user, item: item, time: position, event: null, order: null}
  event: null
  header: []
  nested: null
  sheet: null
  encoding: utf-8
  time_format: seconds
  decimal: null
  missing: []
  preset: sequences
  files: []
  simulate: null
  items:
    path: ../../../data/amazon/Sports_and_Outdoors_item2attributes.json
    id: null
    text: []
    categories: []
    numbers: []
    available_from: null
    list_separator: '|'
    header: []
    sheet: null
    encoding: utf-8
    time_format: null
    decimal: null
    missing: []
  start: null
  end: null
  ignore_events: []
  sample_users: 1.0
  min_item_count: 1
  min_user_count: 1
  k_core: 1
  split: leave-one-out
objectives:
  next:
    events: []
    weight: []
    importance: 1.0
tokenizer: {steps: 489, batch_size: 512, learning_rate: 0.005, levels: 4, codebook_size: 32,
  embeddings: null, ids: null, text_model: null}
model: {backbone: compact, copy_history: true, width: 64, encoder_layers: 2, decoder_layers: 2,
  heads: 4, head_size: 16, feed_forward: 128, dropout: 0.0, max_history: 50, max_copies: 256,
  suggestions: 96}
pretrain: {steps: 310, batch_size: 1024, learning_rate: 0.006}
teachers: {steps: 123, batch_size: 512, learning_rate: 0.002, max_passes: 3.0, model: null}
calibration: {requests: 8192}
distill: {steps: 97, batch_size: 256, learning_rate: 0.002, rollouts: null}
refresh: {steps: null, batch_size: null, learning_rate: null}
arms: {}
evaluation:
  beam: 50
  cutoffs: [5, 10]
  window: test
  max_requests: 100000
  exclude_seen: true
compute: {micro_batch: null, search_batch: null}
tuning:
  ranges: {}
  trials: {}
