"""One function for each page or form."""
