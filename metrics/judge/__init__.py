"""Quality and lean from a chat model, on a server or in this process."""

from metrics.judge.instruments import Lean, Quality

__all__ = ["Lean", "Quality"]
