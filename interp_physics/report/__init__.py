"""Self-contained HTML pages, each saved beside the tables behind it."""
