#!/usr/bin/env bash
# Runs one Ray node in the foreground, with token authentication:
#   launch/node.sh --head [OPTION...]
#   launch/node.sh --address=HEAD:6379 [OPTION...]
# Options go to `ray start`. The head makes the token, in a file that every node must see.
set -euo pipefail
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_AUTH_TOKEN_PATH=${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}
# With reporting off, Ray still reports that fact, unless it has nowhere to send it.
export RAY_USAGE_STATS_REPORT_URL=nowhere

if [[ ${1:-} == --head && ! -s $RAY_AUTH_TOKEN_PATH ]]; then
    mkdir -p "$(dirname "$RAY_AUTH_TOKEN_PATH")"
    (umask 077 && python -c 'import secrets; print(secrets.token_hex(32))' >"$RAY_AUTH_TOKEN_PATH")
fi
exec ray start --block "$@"
