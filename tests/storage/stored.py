"""Where the stored files lie. Those that a release wrote are never rewritten."""

from pathlib import Path

STORED = Path(__file__).parent / "files"
