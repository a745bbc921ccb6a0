# The paper's five party mixes. One party has too few tweets to feed the grid's lower ratios.
dataset: senator_tweets
dataset.party.left_share: 0,0.25,0.5,0.75,1
ratio: 3/4,1
seed: range(5)
