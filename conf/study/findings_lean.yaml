# The paper's five party mixes. Add dataset.path=FILE, a file of posts with a party column, and lean.fit_on=FILE, a
# file of posts by other authors, on which the lean classifier is fitted.
#
# Question: at ratio 1, where does lean end, compared with the human posts' lean? Do neutral posts replace extreme ones?
# Size: laptop_lean is the pilot, so this study has other seeds. There, the final lean at ratio 1 had a standard
#   deviation of 5 to 9 points, and the outer mixes moved by 11 and 15. Eight seeds find a move of 1.2 standard deviations
#   four times in five. Generation 0 shows what happens without recursion, so there is no ratio 0.
# Analysis: the report's lean_final for each mix, and its lean_groups for the even mix. A claim holds or fails if the 95%
#   interval lies on one side of it. The report's findings compare the final lean with generation 0's.
seed: range(10,18)
dataset.party.left_share: 0,0.25,0.5,0.75,1
ratio: 1
scale: laptop
generations: 10
train_size: 64
dataset.text_column: text
dataset.min_tokens: 20
dataset.max_tokens: 60
metrics: [political_lean, lexical_diversity, length]
instruments.political_lean: fitted
report: true
