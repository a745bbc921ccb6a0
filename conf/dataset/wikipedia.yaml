name: wikipedia
hub: wikimedia/wikipedia
subset: "20231101.en"
text_column: text
first_paragraph: true
instruction: Write the opening paragraph of a Wikipedia article.
min_tokens: 20
