"""Episodes as datasets in the formats of other libraries."""
