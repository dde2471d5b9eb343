# A starter for training from scratch. Copy it, or: ecoc-tune search image_folder --set data.source=photos
data:
  source: images      # a folder for each class, or train, val and test folders of those
training:
  network: small_cnn
  augment: [shift]    # add flip, rotate or scale where they leave the class unchanged
