"""Engines turn angles into class scores; `base` has their protocol."""
