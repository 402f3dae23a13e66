from pyro_cocoiv.cli import main

raise SystemExit(main())
