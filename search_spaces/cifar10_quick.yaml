# The paper's CIFAR10-QUICK setting, with the network's own recipe.
data:
  source: cifar10
training:
  network: cifar10_quick
space:
  n: {low: 2, high: 10}
  learners: {low: 4, high: 60}
  code: random
strategy: grid
combiner: vote
compare: [binary_ecoc, bagging, boosting]
