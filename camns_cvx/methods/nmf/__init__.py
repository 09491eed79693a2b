"""Alternating minimisation of a model that is convex in each block, and NMF as one such."""
