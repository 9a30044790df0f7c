from stepwatch.cli.app import main

main()
