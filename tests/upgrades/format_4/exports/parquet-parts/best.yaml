seed: 0
data: {source: ../../hub, label: kind, folds: 1}
training:
  network: tabular
  options:
    hidden: [4]
    frequencies: 4
    dropout: 0.1
  epochs: 10
  batch_size: 32
  optimizer: adamw
  lr: 0.02
  schedule: linear
  weight_decay: 0.05
  momentum: 0.9
  augment: []
  class_head: 0.0
  label_smoothing: 0.1
  compile: false
  output: linear
space:
  n: all
  learners: [2]
  code: optimised
combiner: log_likelihood
score: accuracy
resources: {pack: 8}
refit: false
