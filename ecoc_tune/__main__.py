"""What a submitted job runs. The package travels with it, but its dependencies do not."""

import sys

try:
    from ecoc_tune.cli.main import main

    main()
except ModuleNotFoundError as error:
    sys.exit(f"Error: {sys.executable} lacks {error.name}. Install ecoc-tune's dependencies on every node.")
