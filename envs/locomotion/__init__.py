"""The task that all legged robots share."""

from .task import Walking

__all__ = ["Walking"]
