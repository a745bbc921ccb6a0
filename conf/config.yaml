# The current defaults that all scales share. docs/configuration.md describes the keys.
# Keys are declared in chain/config/schema.py. A key that has its default there needs no line here.
defaults:
  - _self_
  - dataset: sotu
  - model: ???
  - scale: ???
  - learner: lora
  - mode: train

# When a default changes here or in a preset, its old value goes into chain/config/past_defaults.py.
defaults_version: 2

ratio: 0.5
seed: 0
generations: 20

# The instructions that the dataset presets refer to. A scale may word them differently.
instructions:
  tweet: Write a tweet.
  reddit: Write a Reddit post.
  wikipedia: Write the opening paragraph of a Wikipedia article.

dataset:
  name: null
  hub: null
  revision: null
  subset: null
  split: null
  files: null
  path: null
  encoding: null
  text_column: null
  first_paragraph: false
  instruction: Write a post.
  template: plain
  min_tokens: 3
  max_tokens: 200
  max_posts: 200000
  language: null
  before: null
  date_column: date
  clean:
    markup: true
    escapes: true
    nested_entities: true
    bare_links: true

clusters: null
cluster: null

model:
  draw_per_cluster: true

lora:
  rank: 16
  alpha: 16
  dropout: 0.0
  stochastic_rounding: true

train:
  epochs: 1
  weight_decay: 0.01
  max_grad_norm: 1.0
  max_tokens: 256

sampling:
  temperature: 1.5
  min_p: 0.2
  model_eos: true
  whole_characters: true
  override_server: true

metrics:
  - quality
  - lexical_diversity
  - semantic_diversity
  - gaussianity
  - political_lean
  - toxicity
  - length
  - bits_per_byte
instruments: {}
score:
  sample: null
  generations: null
probe:
  values:
    edition: 2

device: auto
dtype: auto
engine: auto
save_adapters: false
out: runs

wandb:
  mode: disabled
  project: driftchain
  entity: null
  group: null
