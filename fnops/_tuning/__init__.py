"""The choice between plain and tuned code, and hints to XLA."""

from fnops._tuning.choice import implementation as implementation
