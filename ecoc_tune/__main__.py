from ecoc_tune.cli.main import main

main()
