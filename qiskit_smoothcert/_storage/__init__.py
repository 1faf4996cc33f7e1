"""What certifying and fitting share while they run: the `Run`, and the journal that it keeps."""
