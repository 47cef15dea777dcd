"""One page, and its tables, for one run or several."""
