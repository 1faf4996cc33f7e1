"""What the primitives' methods compute: each reads a request, and hands its work to `execute`.

`sampling` and `statistic` hold the logic that the guarantee rests on, and `certify`, `estimate`,
`advice` and `stress` are built on them. `bare` and `rates` bound the circuit without smoothing,
`search` looks for errors that change an answer, and both run their trial errors through `trials`.
"""
