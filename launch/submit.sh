#!/usr/bin/env bash
# Runs a cas command as a Ray job, with the current folder as its working directory:
#   RAY_API_SERVER_ADDRESS=http://HEAD:8265 launch/submit.sh train cluster=node run=/shared/run
set -euo pipefail
exec ray job submit --working-dir . -- python -m cas_dist "$@"
