"""Find the objects that a variable shares or nests without end, and store each once, as a row of a table."""
