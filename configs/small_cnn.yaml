# A small network from scratch on class folders, here the demo's (`python -m src demo_data`). To search its shape:
#   python -m src tune --config configs/small_cnn.yaml --space configs/spaces/small_cnn.yaml
data:
  folder: data/demo/photos
  size: 32
  augment: {horizontal_flip: false}  # a mirrored digit is not that digit
  tasks:
    label: Multiclass
model:
  class_path: SharedTrunk
  init_args:
    backbone: small_cnn
    backbone_args: {kernel_size: 3, width: 16, dense: 128}
    dropout: 0.2
trainer:
  max_epochs: 10
  default_root_dir: runs/small_cnn
