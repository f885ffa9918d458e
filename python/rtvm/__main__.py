from rtvm._command import main

main()
