# The paper's six ratios, with ratio 0 as the control. Add dataset.path=reddit.jsonl,congress.jsonl.
#
# Question: does quality fall with the ratio, from which ratio, and in the shape of the paper's curves?
# Size: in a pilot on Reddit posts (seeds 100 to 102; ratios 0, 1/4 and 3/4), the report asked for 6 seeds to settle
#   quality. Three seeds give that number only roughly, so this study has 8.
# Analysis, for each corpus, on the final value of quality:
#   - It falls if the report's findings call it changed, and lower, at ratio 1.
#   - It falls from the lowest ratio that, like every higher one, has a corrected p-value under 0.05 in ratio_effects.
#   - The paper's curves are level from ratio 1/2 on. A second report, on those ratios alone, has 1/2 as its control.
#     Ours has the paper's shape if quality has fallen at 1/2, and is within 5% of that at ratio 1. It has another
#     shape if it falls further, by a significant amount.
#   The two diversities are judged in the same way.
ratio: 0,1/16,1/8,1/4,1/2,3/4,1
seed: range(8)
scale: laptop
generations: 10
train_size: 64
dataset.text_column: text
dataset.min_tokens: 20
dataset.max_tokens: 60
metrics: [quality, lexical_diversity, semantic_diversity, length, bits_per_byte]
score.generations: [0, -5, -4, -3, -2, -1]
report: true
