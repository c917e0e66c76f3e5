"""The scored requests, beam search, and the metrics."""
