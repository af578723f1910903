# Segmentation, depth and surface normals of indoor scenes. docs/nyuv2.md says how to lay out the data.
data:
  table: data/nyuv2/frames.csv
  size: [288, 384]
  batch_size: 8
  tasks:
    mask:
      class_path: Segmentation
      init_args:
        ignore: 0
        classes: [bed, books, ceiling, chair, floor, furniture, objects, picture, sofa, table, tv, wall, window]
    depth:
      class_path: Depth
      init_args: {scale: 1000, max_depth: 10}
    normals: Normals
model:
  class_path: CrossStitch
  init_args:
    backbone: resnet18.a1_in1k
    unfreeze: 1.0
trainer:
  max_epochs: 50
  default_root_dir: runs/nyuv2
