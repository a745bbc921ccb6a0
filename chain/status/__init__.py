"""How the chains under a folder stand."""
