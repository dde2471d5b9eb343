# A starter for text. Copy it, or: ecoc-tune search text --set data.source=messages.csv --set data.label=intent
data:
  source: messages.csv    # other columns are used too
  label: label
  # encoder: none        # n-grams alone: a smaller and quicker model, with more errors
compare: [linear]
