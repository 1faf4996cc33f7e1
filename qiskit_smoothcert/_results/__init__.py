"""What the methods return: the record, the questions that it answers, its report and its check.

Nothing here runs a circuit. Every answer follows from a `Record`, so loaded certificates answer as
fresh ones do.
"""
