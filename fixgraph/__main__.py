from fixgraph.cli import main

main()
