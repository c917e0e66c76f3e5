"""Systems to compare with. Each has a file of its name, with a `fit` that returns a `Ranker`."""
