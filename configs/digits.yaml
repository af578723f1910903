# Two tasks on a table's numbers, with no photos. `python -m src demo_data` writes the table.
data:
  table: data/demo/digits.csv
  features: [pixel_*]
  tasks:
    digit: Multiclass
    odd: Binary
model:
  class_path: SharedTrunk  # or CrossStitch
  init_args:
    backbone: dense
    backbone_args: {layers: [64, 32]}
trainer:
  max_epochs: 30
  default_root_dir: runs/digits
