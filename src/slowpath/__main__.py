from slowpath.cli.app import main

main()
