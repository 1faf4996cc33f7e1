"""Engines that take their scores from the shots of a sampler or backend."""
