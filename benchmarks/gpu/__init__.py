"""Work at the sizes that people train with: priced on a model of an H100, or timed on a GPU."""
