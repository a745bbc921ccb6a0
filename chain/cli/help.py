"""What --help prints. The texts are here, and not with their verbs, so that printing one imports nothing."""

MAIN = """\
usage: python -m chain VERB [key=value ...]

Driftchain studies model collapse: what happens when models train on what earlier models wrote.
A chain is a series of such models, one for each generation.

  run      run one chain, or resume it
  doctor   check that this machine can run a chain, and estimate its time
  corpus   read, clean and profile a dataset, or split it into clusters
  sweep    run many chains, here or through SLURM
  status   show which chains are done, running, waiting or failed
  score    add metrics to stored chains, or score a file of posts
  analyze  write a report, with figures, tables and regressions
  log      send stored chains to Weights & Biases
  import   make runs of posts that were generated elsewhere, and score them
  export   write the synthetic posts of stored chains as a dataset

example: python -m chain run ratio=1
`python -m chain VERB --help` describes a verb. `python -m chain --version` prints the version.
The manual is in the repository's folder docs/."""

RUN = """\
usage: python -m chain run [key=value ...] [--cfg]

Run one chain. Each generation trains a model on posts from a pool, and then adds new posts to the
pool: some from that model, the rest from people. Repeat the command to resume the chain, or raise
`generations` to extend it.

  ratio=0.5          the share of the new posts that come from the model, 0 to 1
  seed=0             decides every random choice
  generations=20     how many generations the chain has
  scale=auto         the sizes: paper or laptop; auto is paper if there is a CUDA GPU
  dataset=sotu       the human posts; or a corpus of the paper, such as 100M_tweets
  dataset.path=FILE  your own posts: CSV, JSON, parquet, xlsx, text, or a folder
  model.names=[A,B]  the base models, as hub ids or folders; each generation draws one
  task=post          or continue, or respond: each post follows a human prompt of its own
  learner=lora       or full; or ngram, which takes seconds; or copy, a control that only resamples
  regime=accumulate  which posts are trained on; or replace, accumulate_all
  policy=uniform     how posts are chosen; or filter, random_filter, resample, random_resample, oracle, edit
  mode=train         or telephone: nothing is trained, and a chat model passes texts on
  metrics=[A,B]      what to measure on the posts, such as [lexical_diversity,length]
  probes=[A,B]       tests of each model: social_iqa, tomi, competitive_feeding, tom_testbed,
                     inverse_reasoning, inverse_planning, socialai, values
  out=runs           the folder that holds runs
  resume=RUN_FOLDER  resume a stored run with the settings that it recorded
  --cfg              print every key's value, and stop
  -m                 the same as the verb sweep

example: python -m chain.run +ratio=0.75 dataset=100M_tweets
docs/configuration.md describes all keys."""

DOCTOR = """\
usage: python -m chain doctor [key=value ...]

Check that this machine can run a chain: the driver, PyTorch, SLURM, the disk, the data, the models,
memory and the metrics' instruments. Then check on each model that our optimised training and decoding
agree with the standard ones, and estimate the chain's time from one timed step. Each check prints one
line, with the fix if it fails.

  ratio=0.75    the chain's settings, as for `run`
  site=slurm    also ask SLURM whether it would accept the job; it takes the site.* keys of `sweep`

example: python -m chain doctor ratio=0.75 dataset=100M_tweets
docs/configuration.md says more."""

CORPUS = """\
usage: python -m chain corpus [key=value ...]

Read and clean a dataset as a chain would. Print how many rows each cleaning rule dropped, some sample
posts, how many generations the posts are enough for at each ratio, and their scores on the metrics.

  dataset=sotu                or 100M_tweets, senator_tweets, webis_reddit, reddit_submissions,
                              wikipedia, multi_domain
  dataset.path=FILE           your own posts, or a local copy of a preset's source
  dataset.hub=OWNER/NAME      any dataset on the Hugging Face hub
  dataset.text_column=NAME    the column of the posts, if it is not detected
  dataset.clean.links=false   switch a cleaning rule off
  metrics=[A,B]               the metrics to score the posts on; [] skips scoring
  clusters=40                 split the posts into this many clusters, for a regression study
  clustering.metrics=[A,B]    the metrics to score each cluster on
  scale=auto                  paper or laptop, which decides the sizes

example: python -m chain corpus dataset.path=posts.csv
docs/data.md and docs/files.md say more."""

SWEEP = """\
usage: python -m chain sweep [key=values ...] [--dry-run]

Run a chain for every combination of values. Repeat the command to finish whatever is left.

  ratio=0.25,1       any key of `run`, with one value or several
  seed=range(5)      Hydra's sweep syntax works: this is seeds 0 to 4
  clusters=40        split the corpus into this many clusters, and run a chain on each
  report=true        run `analyze` once the chains are done
  study=NAME         a ready-made sweep, such as ratios or paper_corpora, or your YAML file
  site=local         where to run: local, slurm, or a YAML file with your SLURM settings
  site.KEY=VALUE     such as site.partition=gpu or site.share=4
  --dry-run          run no chain: only check, download, estimate and write SLURM's scripts

example: python -m chain sweep ratio=0.25,1 seed=0,1 site=slurm
docs/cluster.md says more."""

STATUS = """\
usage: python -m chain status [out=runs] [key=value ...] [--json]

Show which chains are done, running, waiting, stopped, failed or dead, and how much time is left.
Show the keys in which the chains differ. For each failed chain, show the cause and where its log is.

  out=runs      a folder of runs, or one run
  ratio=1       show only the chains with this value, of any key that defines a chain
  state=failed  show only the chains in this state
  --json        print the same as JSON

example: python -m chain status out=runs"""

ANALYZE = """\
usage: python -m chain analyze [key=value ...]

Write report.html into out/report, with each figure as PDF and PNG and each table as CSV and LaTeX.

  out=runs                 a folder of runs, or one run; keys such as ratio=1 select among them
  metrics=[A,B]            the metrics to show; by default all
  report.last=5            a chain's final value is the mean of this many last generations
  report.human_posts=false leave out human posts, and synthetic posts that quote one
  report.out=FOLDER        write the report there; 'out=[a,b]' then puts several folders into one report
  report.outcomes=[A,B]    what the regressions over clusters explain; by default quality and diversity
  report.predictors=[A,B]  what they explain it by; by default the paper's six properties

example: python -m chain analyze out=runs
docs/analysis.md says more."""

LOG = """\
usage: python -m chain log wandb.mode=online [key=value ...] [--dashboard]

Send stored chains to Weights & Biases. Values that were sent before are not sent again.

  out=runs           a folder of runs, or one run; keys such as ratio=1 select among them
  wandb.mode=online  or offline
  wandb.project=NAME the project to log to
  wandb.entity=NAME  the user or team that owns it
  --dashboard        also make a workspace with each metric by generation, grouped by ratio

example: python -m chain log out=runs wandb.mode=online --dashboard
docs/wandb.md says more."""

IMPORT = """\
usage: python -m chain import FILE_OR_FOLDER [key=value ...]

Make runs of posts that were generated elsewhere, and score every post as it is. Give a table with a
column `generation`, a folder with a file for each generation, or an export. The columns `run`, `seed`,
`ratio` and `condition` tell chains apart. Importing the same posts again changes nothing.

  import.generation=COLUMN  the column, if it has another name; likewise import.run, import.seed,
                            import.ratio, import.condition and import.prompt, which null switches off
  dataset.text_column=NAME  the column of the posts, if it is not detected
  dataset.name=NAME         the name of the runs; by default the file's
  ratio=0.5, seed=0         for a table that has no such column
  score.reference=FILE      human posts to compare with
  eval_size=250             score only this many posts of each generation, drawn at random
  metrics=[A,B]             what to measure, with the other keys of `score`; [] skips scoring
  out=runs                  the folder that holds runs

example: python -m chain import generations.csv score.reference=human.txt
docs/exchange.md says more."""

EXPORT = """\
usage: python -m chain export to=FOLDER [key=value ...]

Write the synthetic posts of stored chains, with their scores and settings, as parquet files and a
dataset card. `datasets.load_dataset` opens the folder. It holds no paths and no host names.

  out=runs                 a folder of runs, or one run; keys such as ratio=1 select among them
  to=FOLDER                a new folder, or an earlier export to replace
  export.human_posts=true  also write the human posts, and the posts that copy, quote or edit one

example: python -m chain export out=runs to=dataset
docs/exchange.md says more."""

JOB = """\
usage: python -m chain job FOLDER

The scripts that `sweep` and `score` write call this verb inside a SLURM job. Do not call it yourself:
submit FOLDER/job.sbatch."""

SCORE = """\
usage: python -m chain score [key=value ...]

Score the stored chains under `out`, or a file of posts. Nothing is trained. Repeat the command to resume.

  out=runs                    a folder of runs, or one run; keys such as ratio=1 select among them
  dataset.path=FILE           score this file of posts, and no runs; or list several files without the key
  metrics=[A,B]               by default, fill in the scores that each run lacks
  instruments.quality=judge   measure a metric in another way; earlier scores are kept
  judge.url=URL               the judge's OpenAI-compatible server; its key is read from OPENAI_API_KEY
  judge.model=NAME            the judge's model on that server; without a url, a hub id or folder
  judge.prompt=paper          the judge's rubric for quality: paper, form, or text or a file with {text}
  judge.scoring=logprobs      score by the probabilities of Yes and No; a local judge does so by default
  instruments.NAME.prompt=... a further criterion for the judge, in your own words
  lean.fit_on=FILE            posts with `text` and `party`, to fit political_lean on
  probes=[A,B]                probe the runs' saved adapters; with model.names=M, probe that model
  score.sample=null           how many posts a costly instrument scores; null is all
  score.generations=[0,-1]    score only these generations, here the first and the last
  site=slurm                  score in a SLURM job, once the chains' own jobs have ended

example: python -m chain score out=runs metrics=[vendi,positivity]
docs/scoring.md says more, and docs/metrics.md lists the metrics."""
