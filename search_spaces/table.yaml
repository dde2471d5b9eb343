# A starter for a table. Copy it, or: ecoc-tune search table --set data.source=rows.csv --set data.label=kind
data:
  source: data.csv    # or .tsv, .jsonl or .parquet
  label: label
  drop: []            # whatever is unknown at prediction time
  columns: {}         # where `plan` shows a wrong kind, as in {zip: category}
compare: [linear, random_forest, gradient_boosting]
