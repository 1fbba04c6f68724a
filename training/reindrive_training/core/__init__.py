"""The training loop that every stage shares. `settings` alone can be imported without PyTorch."""
