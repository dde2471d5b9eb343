# The paper's CIFAR10-FULL setting, with the network's own recipe.
data:
  source: cifar10
training:
  network: cifar10_full
space:
  n: {low: 2, high: 10}
  learners: {low: 4, high: 60}
  code: random
strategy: grid
combiner: vote
compare: [binary_ecoc, bagging, boosting]
