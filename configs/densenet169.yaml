# The full recipe, on BRACOL (docs/bracol.md). For your own photos, change `table`, `size`, `tasks` and `oversample`.
data:
  table: data/bracol/leaves.csv
  size: [160, 320]
  tasks:
    stress: Multiclass
    severity: Ordinal
  oversample: [stress, severity]
  augment:
    horizontal_flip: true
    vertical_flip: true  # a leaf has no right way up
    crop: 0.8
    rotate: 10
    colour: 0.2
model:
  class_path: SharedTrunk
  init_args:
    backbone: densenet169
    unfreeze: 0.2
    dropout: 0.3
    optimizer: radam
    warmup: 0  # RAdam has its own
    lr: 1e-2
trainer:
  max_epochs: 10
  default_root_dir: runs/densenet169
wandb: {project: leaves}
