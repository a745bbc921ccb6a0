# One short chain with a model of the paper's size. It needs about 9 GB. Add dataset.path=reddit.jsonl.
#
# Question: do quality and diversity also fall at 1.7B parameters, when all new posts are synthetic?
# Size: one chain is what two cores can afford. It has no control, since at ratio 0 every generation repeats the
#   experiment of generation 0.
# Analysis: the report's findings, which compare the mean of the last two generations with generation 0. Their intervals
#   are over posts, and so ignore how much another seed would differ.
model.names: HuggingFaceTB/SmolLM2-1.7B
dtype: bfloat16
ratio: 1
seed: 0
scale: laptop
generations: 6
train_size: 64
dataset.text_column: text
dataset.min_tokens: 20
dataset.max_tokens: 60
metrics: [quality, lexical_diversity, semantic_diversity, length, bits_per_byte]
report.last: 2
