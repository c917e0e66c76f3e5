# Teachers that copy, and a student that does not, so it is served with no pointer features.
# online-retail.yaml describes the data. The budgets were chosen on the validation window.
# Run it with `--arm posterior-mixture`.
name: online-retail-plain-student
data:
  path: ../data/online-retail.csv.gz
  columns: {user: CustomerID, item: StockCode, time: InvoiceDate}
objectives:
  units: {weight: Quantity}
  revenue: {weight: [Quantity, UnitPrice]}
model:
  copy_history: false
teachers:
  model: {copy_history: true}
distill: {steps: 900, batch_size: 128, rollouts: 4, learning_rate: 0.012}
arms:
  joint-sft: {steps: 450, batch_size: 512}
