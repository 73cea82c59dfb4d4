from txrocket.cli import main

main(prog_name="txrocket")
