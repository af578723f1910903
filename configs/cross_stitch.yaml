# A tower per task on BRACOL (docs/bracol.md). The frozen 80% of the backbone runs once for both.
data:
  table: data/bracol/leaves.csv
  size: [160, 320]
  tasks:
    stress: Multiclass
    severity: Ordinal
model:
  class_path: CrossStitch
  init_args:
    backbone: densenet121.tv_in1k
    unfreeze: 0.2
    stitches: 4
    stitch_per: channel
    own_share: 0.9
trainer:
  max_epochs: 10
  default_root_dir: runs/cross_stitch
wandb: {project: leaves}
