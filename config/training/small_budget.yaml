# For `htp reproduce` on a small budget, where many small batches train better than few large ones.
train: {batch_size: 128}
