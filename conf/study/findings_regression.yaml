# The paper's regression, with LoRA on 60 clusters of each corpus. Add dataset.path=reddit.jsonl,congress.jsonl.
#
# Question: do the human posts' properties predict the shifts in quality and in semantic diversity, with the paper's signs?
# Size: findings_ratios is the pilot. At the paper's ratio 1/4, its shift in quality was 3%, and seeds alone gave that a
#   standard deviation of 5%. At ratio 1/2 the shift was 10%, with the same spread, so this study uses 1/2. With 120
#   clusters, a property's effect is found four times in five if one standard deviation of it moves the shift by about
#   0.45 of the shift's own. That assumes a variance inflation of 2, an R² of 0.3 and 36 corrected tests.
# Analysis: the report's pooled fit with gaussian_aic, which is the paper's measure. A property agrees with the paper if
#   its corrected p-value is under 0.05 and it has the paper's sign. The properties predict a shift if the fit's
#   cross-validated R² is above 0 and some effect is significant. Each corpus's own fit is secondary.
clusters: 60
ratio: 1/2
seed: 0
scale: laptop
generations: 10
train_size: 64
dataset.text_column: text
dataset.min_tokens: 20
dataset.max_tokens: 60
dataset.max_posts: 12000
clustering.sample: 128
metrics: [quality, lexical_diversity, semantic_diversity, length]
score.generations: [0, -5, -4, -3, -2, -1]
report.outcomes: [quality, semantic_diversity]
