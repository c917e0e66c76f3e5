"""Stage outputs on disk, each under a key of all that it depends on."""
