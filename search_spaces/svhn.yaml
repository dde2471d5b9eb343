# The paper's SVHN setting, with the network's own recipe.
# Which network the paper used for SVHN is unconfirmed.
data:
  source: svhn
training:
  network: cifar10_quick
  steps: 6000
space:
  n: {low: 2, high: 10}
  learners: {low: 4, high: 60}
  code: random
strategy: grid
combiner: vote
compare: [binary_ecoc, bagging, boosting]
