"""The public names: the functions, `Run` and the scikit-learn estimator."""
