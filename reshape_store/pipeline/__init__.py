"""From a source's entries to built columns: what is selected, how groups are shaped, and the run itself."""
