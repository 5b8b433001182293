from ltdsl.cli import main

main(prog_name="ltdsl")
