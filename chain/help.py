"""What --help prints."""

MAIN = """\
usage: python -m chain VERB [key=value ...]

Driftchain studies model collapse: what happens when models train on what earlier models wrote.

  run     run one chain, or resume it
  corpus  read, clean and profile a dataset
  score   add metrics to stored chains, or score a file of posts

example: python -m chain run ratio=1
`python -m chain VERB --help` says more."""

RUN = """\
usage: python -m chain.run [key=value ...] [--cfg]

Run one chain. Repeat the command to resume it; raise `generations` to extend it.

  ratio=0.5          the synthetic share of what joins the pool, 0 to 1
  seed=0
  generations=20
  scale=auto         paper or laptop; auto is paper with a CUDA GPU
  dataset=sotu       or a corpus of the paper, such as 100M_tweets
  dataset.path=FILE  your own posts: CSV, JSON, parquet, xlsx, text, or a folder
  model.names=[A,B]  hub ids or folders to draw base models from
  metrics=[A,B]      such as [lexical_diversity,length]
  out=runs           the folder that holds runs
  --cfg              print every key's value, and stop

example: python -m chain.run +ratio=0.75 dataset=100M_tweets
docs/configuration.md describes all keys."""

CORPUS = """\
usage: python -m chain corpus [key=value ...]

Read and clean a dataset as a chain would. Shows what became of each row, sample posts, how many
generations the posts can feed at each ratio, and their profile by the metrics.

  dataset=sotu                or 100M_tweets, senator_tweets, webis_reddit, reddit_submissions,
                              wikipedia, multi_domain
  dataset.path=FILE           your own posts, or a local copy of a preset's source
  dataset.hub=OWNER/NAME      any dataset on the Hugging Face hub
  dataset.text_column=NAME    where the column cannot be detected
  dataset.clean.links=false   switch a cleaning rule off
  metrics=[A,B]               for the profile; [] skips it
  scale=auto                  paper or laptop, which decides the sizes

example: python -m chain corpus dataset.path=posts.csv
docs/data.md and docs/files.md say more."""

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
