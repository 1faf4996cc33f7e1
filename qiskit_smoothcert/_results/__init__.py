"""What a certification returns: its record, the questions that it answers, and its file.

Nothing here runs a circuit. Every answer follows from a `Record`, so loaded certificates answer as
fresh ones do.
"""
