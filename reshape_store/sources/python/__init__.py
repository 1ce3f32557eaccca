"""Python values as entries and columns: what `save` is given, and what NumPy's files hold."""
