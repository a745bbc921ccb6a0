# The paper's grid on its mix of Wikipedia, Reddit and tweets.
dataset: multi_domain
ratio: 1/16,1/8,1/4,1/2,3/4,1
seed: range(5)
