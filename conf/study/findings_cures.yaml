# The cures and their controls, against one baseline. Add dataset.path=congress.jsonl.
#
# Question: which cures undo the losses of a chain at ratio 1/2?
# Size: findings_ratios is the pilot, so this study has other seeds. Its paired differences were far steadier at ratio 1/2
#   than at 3/4. On Congress's tweets, the losses at 1/2 were 2.8 (quality), 3.8 (semantic diversity) and 5.0 (lexical
#   diversity) times their standard deviation. After Holm's correction over 11 arms, 8 seeds find a gain of 1.8
#   standard deviations four times in five: two thirds of the loss in quality, and a third of that in lexical diversity.
#   The other regimes and ratio 0 are there for comparison, and have four seeds, to save time.
# Analysis: the report's arms, on the final values of quality, the two diversities and bits per byte. A cure helps or
#   harms a metric if its corrected p-value is under 0.05. The arm at ratio 0 shows what a full cure would gain. A
#   filter or a detector gets the credit only if it also beats its random control, in a report on those two arms alone.
seed: range(10,18)
ratio: 1/2
scale: laptop
generations: 10
train_size: 64
dataset.text_column: text
dataset.min_tokens: 20
dataset.max_tokens: 60
metrics: [quality, lexical_diversity, semantic_diversity, length, bits_per_byte]
score.generations: [0, -5, -4, -3, -2, -1]
report: true
arms:
  - regime: accumulate
  - regime: replace,accumulate_all
    seed: range(10,14)
  - ratio: 0
    seed: range(10,14)
  - policy: resample,random_resample,oracle
  # The filter measures fluency with a different model from the one that scores the chain.
  - policy: filter,random_filter
    policy.model: distilbert/distilgpt2
  - policy: edit
    policy.exclude: true
  - train.ignore_above: 0.9,0.5
