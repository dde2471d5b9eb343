"""The command line, with room for only a few tiny images in memory, and a few of them in each shard."""

from ecoc_tune.cli.main import main
from ecoc_tune.inputs import shards
from ecoc_tune.inputs.columns import image

image.has_room = lambda size: size < 20_000
shards._MOST_SHARD_ROWS = 16
main()
