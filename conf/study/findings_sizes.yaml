# The chain of findings_large with three smaller models, and several seeds. Add dataset.path=reddit.jsonl.
#
# Question: do quality and diversity fall at ratio 1 in models from 70M to 360M parameters?
# Size: findings_ratios is the pilot, so this study has other seeds. There, on Reddit posts, the falls at ratio 1 were 1.9
#   (quality) and 3 (each diversity) times their standard deviation. After Holm's correction over the metrics, 6 seeds
#   find a fall of 2.1 standard deviations four times in five. There is no control, since at ratio 0 every generation
#   repeats the experiment of generation 0.
# Analysis: the findings of a report on each model alone. They compare the mean of the last two generations with
#   generation 0.
model.names: EleutherAI/pythia-70m,HuggingFaceTB/SmolLM2-135M,HuggingFaceTB/SmolLM2-360M
ratio: 1
seed: range(10,16)
scale: laptop
generations: 6
train_size: 64
dataset.text_column: text
dataset.min_tokens: 20
dataset.max_tokens: 60
metrics: [quality, lexical_diversity, semantic_diversity, length, bits_per_byte]
score.generations: [0, -2, -1]
report.last: 2
