"""The one way from a call to an engine.

A method describes its work as a `Task`, and `execute` does all that every call needs: it checks the
size, prices the work with `budget`, keeps the journal, shows the `progress` and writes the receipt.
Only `execute` reaches `dispatch`, which runs the chunks.
"""
