from clserve.cli import main

main()
