"""A trained model, its files and its server. It needs neither Ray nor Optuna, and with an ONNX graph no torch."""
