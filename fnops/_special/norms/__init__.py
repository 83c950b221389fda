"""The one norm routine under arrays, trees, optimizers and per-example clipping."""
