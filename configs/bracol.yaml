# Stress and severity of coffee leaves. docs/bracol.md says how to get the data.
data:
  table: data/bracol/leaves.csv
  size: [160, 320]
  tasks:
    stress: Multiclass
    severity: Ordinal
model:
  class_path: SharedTrunk
  init_args:
    backbone: densenet121.tv_in1k
    unfreeze: 0.2
trainer:
  max_epochs: 10
  default_root_dir: runs/bracol
wandb: {project: leaves}
