"""`klmopd init`: proposes a spec for a log."""
