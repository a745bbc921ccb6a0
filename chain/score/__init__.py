"""Scoring a chain as it runs, stored chains, and files of posts."""
