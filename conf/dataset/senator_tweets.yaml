name: senator_tweets
hub: m-newhauser/senator-tweets
text_column: text
instruction: Write a tweet.
# This covers the paper's "over 10 words", which counts punctuation as words too.
min_tokens: 20
