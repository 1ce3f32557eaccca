"""NumPy's files: .npy, .npz, and folders of them."""
