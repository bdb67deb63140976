from ots.server.main import main

main()
