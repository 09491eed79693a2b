"""The log-barrier method: for any convex problem, and by Newton's steps for an NNQP."""
