from traceqa.cli import main

main()
