# A starter for a table. Copy it, or: ecoc-tune search table --set data.source=rows.csv --set data.label=kind
data:
  source: data.csv    # or .tsv or .parquet
  label: label
  drop: []            # row ids, and whatever is unknown at prediction time
  categorical: []     # categories that are written as numbers
compare: [random_forest, gradient_boosting]
