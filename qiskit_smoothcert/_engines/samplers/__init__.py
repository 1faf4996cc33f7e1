"""One adapter for each kind of sampler, so that the engine can treat them all alike.

`choose.adapt` finds the right one. An adapter must give fresh, independent shots in every job, and
must leave the user's sampler unchanged.
"""
