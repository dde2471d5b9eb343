# The demo: scikit-learn's 1,797 handwritten digits. Nothing to download.
data:
  source: digits
training:
  network: mlp
  options: {hidden: [64]}
space:
  n: [2, 3, 5, 10]
  learners: {low: 4, high: 24}
