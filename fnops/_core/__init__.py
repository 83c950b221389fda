"""What every op is made with: the `op` decorator, argument checks, dtypes, masks and errors."""
