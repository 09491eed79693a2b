"""What a call returns: the data in `record`, and its methods in `separation`."""
