"""The one way from a call to an engine. Start with `execute`."""
