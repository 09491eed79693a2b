"""Many small problems at once, one for each column of a matrix variable."""
