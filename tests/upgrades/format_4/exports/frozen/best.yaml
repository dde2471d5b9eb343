seed: 0
data: {source: ../../pictures, folds: 1}
training:
  network: ../../trunk
  options:
    hidden: [4]
  freeze: true
  epochs: 10
  batch_size: 32
  optimizer: adamw
  lr: 0.003
  schedule: one_cycle
  weight_decay: 0.05
  momentum: 0.9
  augment: []
  class_head: 0.0
  label_smoothing: 0.1
  compile: false
  output: linear
  image_size: 32
space:
  n: all
  learners: [2]
  code: optimised
combiner: log_likelihood
score: accuracy
resources: {pack: 8}
refit: false
