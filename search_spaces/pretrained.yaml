# A starter for one pretrained network of your choice.
# Copy it, or: ecoc-tune search pretrained --set data.source=photos
data:
  source: images
training:
  network: timm/resnet18.a1_in1k
  freeze: true        # features are computed once and each learner is a head; false fine-tunes
