"""The steps between a public call and its scan: options, filters, pages and results."""
