# All four dense tasks and a label, on rendered rooms. docs/dense.md says how to write the data.
data:
  table: data/rooms/rooms.csv
  size: [96, 128]
  batch_size: 8
  tasks:
    empty: Binary
    mask:
      class_path: Segmentation
      init_args: {classes: [wall, floor, ball]}
    depth:
      class_path: Depth
      init_args: {scale: 1000}
    normals: Normals
    balls:
      class_path: Detection
      init_args: {annotations: data/rooms/boxes.json}
model:
  class_path: SharedTrunk
  init_args:
    backbone: resnet18.a1_in1k
    unfreeze: 1.0
trainer:
  max_epochs: 5
  default_root_dir: runs/rooms
