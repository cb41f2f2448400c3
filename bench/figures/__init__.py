"""The latest result of each benchmark, and the tables of the docs that are written from them."""
