# The study `drayson` at laptop size, without its cure.
# Question: does held-out perplexity rise when synthetic text replaces human text, and less when human text is kept?
# Size: three seeds. In a pilot, the rises in perplexity were over five times their standard deviation.
# Analysis: the report's shifts and ratio_effects, with ratio 0 as the control. A report on the two higher ratios alone
#   compares those.
# Add dataset.path=FILE to use a copy of WikiText-2, or other long documents.
dataset: wikitext2
task: continue
learner: full
regime: replace
pool.reuse_human: true
ratio: 0,1/2,1
seed: range(3)
scale: laptop
generations: 8
train_size: 96
task.block_tokens: 64
train.batch_size: 8
train.warmup_steps: 0
train.weight_decay: 0
sampling.temperature: 1
sampling.min_p: 0
sampling.top_k: 50
metrics: [perplexity, lexical_diversity, distinct_2]
report: true
