"""MAT files of v5 to v7, and what they share with v7.3: how MATLAB's values become columns."""
