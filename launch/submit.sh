#!/usr/bin/env bash
# Runs a cas command as a Ray job, with the current folder as its working directory:
#   RAY_API_SERVER_ADDRESS=http://HEAD:8265 launch/submit.sh train cluster=node run=/shared/run
set -euo pipefail
# `ray job stop` would allow only three seconds for a last checkpoint.
exec ray job submit --working-dir . \
    --runtime-env-json '{"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "900"}}' \
    -- python -m cas_dist "$@"
