# SLURM's default partition. For any other, copy the example in docs/cluster.md and give it as site=FILE.
launcher: slurm
