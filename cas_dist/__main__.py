from cas_dist.cli import main

raise SystemExit(main())
