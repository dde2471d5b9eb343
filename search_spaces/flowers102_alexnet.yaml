# The paper's FLOWER102-AlexNet setting, with the network's own recipe.
# It fine-tunes ImageNet's weights, which you save once in the current folder: see docs/networks.md.
data:
  source: flowers102
training:
  network: alexnet
  weights: alexnet.safetensors
space:
  n: [2, 5, 10, 30, 50, 75, 95, 102]
  learners: {low: 4, high: 60}
  code: random
strategy: grid
combiner: vote
compare: [binary_ecoc, bagging, boosting]
