# Five kinds of label from one small network. `make demo` writes the data and runs this.
data:
  table: data/demo/labels.csv
  size: 96
  augment: {horizontal_flip: false, crop: 0.9}  # a mirrored digit is not that digit
  tasks:
    digit: Multiclass
    ink: Multiclass
    underlined: Binary
    size:
      class_path: Ordinal
      init_args: {classes: [small, medium, large]}
    marks:
      class_path: Multilabel
      init_args: {columns: [frame, dot]}
    tilt: Regression
model:
  class_path: SharedTrunk
  init_args:
    backbone: resnet18.a1_in1k
    unfreeze: 1.0
    lr: 3e-3
trainer:
  max_epochs: 10
  default_root_dir: runs/demo
