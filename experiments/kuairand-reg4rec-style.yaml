# The REG4Rec-style backbone, with generation alone. kuairand.yaml describes the data.
name: kuairand-reg4rec-style
data:
  path: ../data/kuairand.csv.gz
  columns: {user: user_id, item: video_id, time: time_ms}
objectives:
  click: {weight: is_click}
  watch_time: {weight: [long_view, play_time_ms]}
model:
  backbone: reg4rec-style
  copy_history: false
