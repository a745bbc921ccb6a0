# Any dataset on the Hugging Face hub. `dataset.hub=` alone selects this preset, and the id gives the name.
name: null
