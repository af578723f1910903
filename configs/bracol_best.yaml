# BRACOL (docs/bracol.md) with more pixels, layers and epochs than bracol_fast.yaml.
data:
  table: data/bracol/leaves.csv
  size: [224, 448]
  batch_size: 16
  views: 7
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
    unfreeze: 0.5
    dropout: 0.0
    drop_path: 0.1
    lr: 3e-4
trainer:
  max_epochs: 7
  check_val_every_n_epoch: 7
  default_root_dir: runs/bracol_best
wandb: {project: leaves}
