"""What --help prints."""

MAIN = """\
usage: python -m chain VERB [key=value ...]

Driftchain studies model collapse: what happens when models train on what earlier models wrote.

  run    run one chain, or resume it
  score  add metrics to stored chains, or score a file of posts

example: python -m chain run ratio=1
`python -m chain VERB --help` says more."""

RUN = """\
usage: python -m chain.run [key=value ...] [--cfg]

Run one chain. Repeat the command to resume it; raise `generations` to extend it.

  ratio=0.5          the synthetic share of what joins the pool, 0 to 1
  seed=0
  generations=20
  scale=auto         paper or laptop; auto is paper with a CUDA GPU
  dataset=sotu       or 100M_tweets
  dataset.path=FILE  your own posts: JSON Lines, CSV, parquet or text
  model.names=[A,B]  hub ids or folders to draw base models from
  metrics=[A,B]      such as [lexical_diversity,length]
  out=runs           the folder that holds runs
  --cfg              print every key's value, and stop

example: python -m chain.run +ratio=0.75 dataset=100M_tweets
docs/configuration.md describes all keys."""

SCORE = """\
usage: python -m chain score [key=value ...]

Score the chains under `out` without training, or a file of posts. Repeat the command to resume it.

  out=runs                    a folder of runs, or one run; keys such as ratio=1 pick some
  dataset.path=FILE           posts to score in their place
  metrics=[A,B]               default: the runs' own, where any are missing
  instruments.quality=judge   another instrument; earlier scores are kept
  judge.url=URL               an OpenAI-compatible server; its key is read from OPENAI_API_KEY
  judge.model=NAME            the model there; without a url, a hub id or folder
  lean.fit_on=FILE            posts with `text` and `party`, to fit political_lean on
  score.sample=null           posts given to a costly instrument; null is all
  score.generations=[0,-1]    only the first and the last

example: python -m chain score out=runs metrics=[vendi,positivity]
docs/scoring.md says more, and docs/metrics.md lists the metrics."""
