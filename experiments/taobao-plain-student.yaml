# Teachers that copy, and a student that does not, so it is served with no pointer features.
# taobao.yaml describes the data. The budgets were chosen on the validation window.
# Run it with `--arm posterior-mixture`.
name: taobao-plain-student
data:
  path: ../data/taobao.csv.gz
  columns: {user: user, item: item, time: timestamp, event: type}
objectives:
  interest: {events: [cart, fav]}
  purchase: {events: [buy]}
model:
  copy_history: false
teachers:
  model: {copy_history: true}
distill: {steps: 1000, batch_size: 128, rollouts: 4, learning_rate: 0.012}
arms:
  joint-sft: {steps: 800, batch_size: 512, learning_rate: 0.005}
