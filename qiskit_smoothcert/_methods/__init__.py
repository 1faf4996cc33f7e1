"""Certification: draw noise, collect votes, and bound their probabilities.

The classifier calls `certify`, which checks a call and builds its certificates. `draws`,
`statistic` and `loop` hold the logic that the guarantee rests on, and `cost` and `stress_test`
reuse them. `bare` and `rates` bound the circuit without smoothing, `search` looks for errors that
change an answer, and both run their trial errors through `trials`.
"""
