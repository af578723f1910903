# The search of rates.yaml as a W&B sweep, for those who would have W&B's server choose and show the runs:
#   wandb sweep --project leaves configs/spaces/wandb_sweep.yaml
#   wandb agent ENTITY/leaves/SWEEP_ID      # once for each GPU, with CUDA_VISIBLE_DEVICES set
program: src
command: ["${env}", "${interpreter}", -m, "${program}", fit, --config=configs/bracol.yaml, --report=false, "${args}"]
method: bayes
run_cap: 12
metric: {name: val/score, goal: maximize}
parameters:
  model.init_args.lr: {distribution: log_uniform_values, min: 0.0001, max: 0.03}
  model.init_args.layer_decay: {distribution: uniform, min: 0.3, max: 1.0}
  model.init_args.dropout: {distribution: uniform, min: 0.0, max: 0.5}
