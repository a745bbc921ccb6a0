# The paper's grid of ratios and seeds, on each of its corpora.
dataset: 100M_tweets,senator_tweets,webis_reddit,reddit_submissions,wikipedia
ratio: 1/16,1/8,1/4,1/2,3/4,1
seed: range(5)
