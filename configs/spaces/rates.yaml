# Rates and dropout, for any config. None of them changes the frozen stages, so all trials share their output.
sampler: tpe
trials: 12
parameters:
  model.init_args.lr: {min: 1e-4, max: 3e-2, log: true}
  model.init_args.layer_decay: {min: 0.3, max: 1.0}
  model.init_args.dropout: {min: 0.0, max: 0.5}
