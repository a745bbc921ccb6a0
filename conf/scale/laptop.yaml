# @package _global_
# The paper's protocol, sized for two CPU cores.
# A generation has few posts, so the batch size is small and the learning rate is high.
defaults:
  - override /model: pythia-70m

scale: laptop
train_size: 128
eval_size: 64
train:
  batch_size: 8
  lr: 1.0e-3
  warmup_steps: 2
sampling:
  max_new_tokens: 64
# On a GPU this means float32: bfloat16 damages pythia-70m, and a model this small gains little from it.
dtype: mixed
score:
  sample: 16
probe:
  sample: 288
  values:
    personas: 8
    orders: 2
