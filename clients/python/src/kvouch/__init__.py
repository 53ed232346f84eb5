"""kvouch for Python applications."""

from kvouch.audit import audited

__all__ = ["audited"]
