# TIGER at a size that a CPU can run: half its width and depth, and the 20 history items of its own
# paper. kuairand.yaml describes the data.
name: kuairand-small-tiger
data:
  path: ../data/kuairand.csv.gz
  columns: {user: user_id, item: video_id, time: time_ms}
objectives:
  click: {weight: is_click}
  watch_time: {weight: [long_view, play_time_ms]}
model:
  backbone: tiger
  copy_history: false
  width: 64
  encoder_layers: 2
  decoder_layers: 2
  heads: 4
  max_history: 20
