"""The measuring behind `bench`."""
