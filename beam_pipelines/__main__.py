from beam_pipelines.cli import main

main()
