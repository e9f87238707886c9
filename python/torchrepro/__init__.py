"""Records the step in which a PyTorch job fails. See `torchrepro --help`."""
