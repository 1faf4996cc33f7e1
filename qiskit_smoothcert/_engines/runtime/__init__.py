"""The engine for IBM's service, whose jobs are paid for and outlive this process."""

from .engine import RuntimeEngine

__all__ = ["RuntimeEngine"]
