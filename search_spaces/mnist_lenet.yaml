# The paper's MNIST-LeNet setting, with the network's own recipe.
data:
  source: mnist
training:
  network: lenet
space:
  n: {low: 2, high: 10}
  learners: {low: 4, high: 60}
  code: random
strategy: grid
combiner: vote
compare: [binary_ecoc, bagging, boosting]
