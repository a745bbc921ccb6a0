# The three telephone tasks at laptop scale. Add dataset.path=FILE, or it uses the default corpus.
#
# Question: do texts drift towards attractors? Are those stronger for continuing than for rephrasing, and for toxicity
#   than for length?
# Size: 40 texts for each task. In a pilot, that showed strengths above 0, but could not rank them.
# Analysis: the report's attractors. One strength is above another if their 95% intervals do not overlap. We compare the
#   two tasks on length, and the two metrics under continuing.
mode: telephone
seed: range(2)
telephone.task: rephrase,inspiration,continue
scale: laptop
generations: 21
eval_size: 20
sampling.max_new_tokens: 128
dataset.min_tokens: 20
dataset.max_tokens: 100
score.generations: [0, 1, 5, 10, 15, 20]
report: true
