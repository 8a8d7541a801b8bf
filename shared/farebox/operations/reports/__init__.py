"""Reading the books: events, receipts, usage, statements and refusals. Nothing here writes."""
