# A 3-fold grid for configs/small_cnn.yaml: 8 settings and the config's own, 27 trainings.
sampler: grid
folds: 3
baseline: true
parameters:
  model.init_args.dropout: [0.0, 0.4]
  model.init_args.backbone_args.kernel_size: [3, 5]
  model.init_args.backbone_args.dense: [32, 256]
