# The demo: scikit-learn's 1,797 handwritten digits. Nothing to download.
data:
  source: digits
  folds: 1            # quick; left out, so few rows are cross-validated
training:
  network: mlp
  options: {hidden: [64]}
space:
  n: [2, 3, 5, 10]
  learners: {low: 4, high: 24}
