"""The mathematics of ensembles, on NumPy arrays.

Shapes: K classes, N meta-classes, L learners, m examples.
"""
