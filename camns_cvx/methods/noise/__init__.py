"""What is dirt, what is noise, and how many sources stand above it."""
