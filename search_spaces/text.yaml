# A starter for text. Copy it, or: ecoc-tune search text --set data.source=messages.csv --set data.label=intent
data:
  source: messages.csv    # other columns are used too
  label: label
  # encoder: sentence-transformers/all-MiniLM-L6-v2    # more accurate; it needs the `pretrained` extra
compare: [linear]
