# The user's own domains. `dataset.domains.*` alone selects this preset, and their names give the name.
name: null
