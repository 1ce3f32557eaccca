"""Turn batches into finished columns: the builders, their buffers, and the loop that drives them."""
