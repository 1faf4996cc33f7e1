"""Certified robustness of quantum classifiers to errors in their gate angles."""
