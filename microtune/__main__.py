from microtune.cli import main

main()
