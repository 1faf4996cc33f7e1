"""All that the package writes and reads back.

`schemas` has the newest version of each format, which is the only one that is written or used.
`migrations` upgrades the older ones as they are read, and `identity` says which experiment a file
is about.
"""
