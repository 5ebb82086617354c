"""Detection of stuck, unplugged and reversed sensors."""
