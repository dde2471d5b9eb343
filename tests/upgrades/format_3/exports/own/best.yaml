seed: 0
data: {source: /project/arrays.npz, folds: 1}
training:
  network: networks_of_a_user:linear
  options: {}
  freeze: false
  epochs: 400
  batch_size: 32
  optimizer: adamw
  lr: 0.003
  schedule: one_cycle
  weight_decay: 0.01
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
resources: {pack: 1}
refit: false
