# One folder per class, here the demo's (`python -m src demo_data`). The class folders may lie in train, val and test.
data:
  folder: data/demo/photos
  size: 96
  augment: {horizontal_flip: false}
  tasks:
    digit: Multiclass
model:
  class_path: SharedTrunk
  init_args:
    backbone: resnet18.a1_in1k
    unfreeze: layer3
trainer:
  max_epochs: 5
  default_root_dir: runs/class_folders
