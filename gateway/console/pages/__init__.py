"""One module for each page. Its functions take a `Visit`, may block, and return a `Reply`."""
