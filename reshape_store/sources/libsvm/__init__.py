"""LibSVM text: a label and `index:value` pairs on each line."""
