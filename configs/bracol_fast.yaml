# BRACOL (docs/bracol.md) in under four minutes on two cores.
data:
  table: data/bracol/leaves.csv
  size: [160, 320]
  batch_size: 16
  views: 3
  augment:
    vertical_flip: true  # a leaf has no right way up
    crop: 1.0  # a crop would change the lesions' share of the leaf, which is the severity
    colour: 0.1
  tasks:
    stress: Multiclass
    severity: Ordinal
    symptoms:  # `stress` names only the predominant one
      class_path: Multilabel
      init_args: {columns: [miner, rust, phoma, cercospora]}
model:
  class_path: SharedTrunk
  init_args:
    backbone: convnext_tiny.in12k_ft_in1k
    unfreeze: 0.4
    dropout: 0.0
    lr: 4e-4
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5
  default_root_dir: runs/bracol_fast
wandb: {project: leaves}
