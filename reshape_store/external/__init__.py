"""Sort and transpose data that does not fit in memory, through spill files."""
