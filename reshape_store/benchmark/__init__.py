"""The `bench` command: time reads of a source and of its store, on a shared and a local filesystem."""
