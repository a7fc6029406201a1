from presence_ws.cli import main

main()
