"""The steps around the studies of docs/findings.md. The studies themselves are sweeps, and their reports test them.

corpora.py  prepares the files of posts
kept.py     keeps a report's tables in docs/findings/
cells.py    writes numbers and intervals as the page shows them
tables.py   lays out the kept tables for the page
"""
