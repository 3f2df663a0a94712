from amaranet.cli import main

main()
