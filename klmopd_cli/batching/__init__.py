"""Which rows a step takes, and the tensors that a model reads for them. All on the host."""
