"""Predicting with a trained ensemble. It needs neither Ray nor Optuna, and with an ONNX graph no torch."""
