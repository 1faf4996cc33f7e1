"""The scripts that print the manual's tables. Run one as ``python -m benchmarks.NAME``.

``python -m benchmarks`` gives each a smoke run. Modules that start with an underscore are shared
parts, and no scripts.
"""
