# The paper's CIFAR100-QUICK setting, with the network's own recipe.
data:
  source: cifar100
training:
  network: cifar10_quick
space:
  n: [2, 5, 10, 30, 50, 75, 95, 100]
  learners: {low: 4, high: 100}
  code: random
strategy: grid
combiner: vote
compare: [binary_ecoc, bagging, boosting]
