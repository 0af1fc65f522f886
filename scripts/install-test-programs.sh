#!/usr/bin/env bash
# Installs the programs that tests run against, as far as this machine allows. Tests skip by name what is missing.
set -uo pipefail
prefix="$(cd "$(dirname "$0")/.." && pwd)/.venv/programs"
PATH="$prefix/bin:$PATH"

missing() {
    for program in "$@"; do command -v "$program" >/dev/null || echo "$program"; done
}

if conda=$(missing prometheus mediamtx docker-compose) && [ -n "$conda" ] && command -v micromamba >/dev/null; then
    [ -d "$prefix/conda-meta" ] && verb=install || verb=create
    micromamba $verb --yes --quiet --prefix "$prefix" --channel conda-forge $conda
fi

if debian=$(missing chromium ffmpeg) && [ -n "$debian" ] && command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $debian
fi

left=$(missing prometheus mediamtx docker-compose chromium ffmpeg)
[ -z "$left" ] || echo "not installed, see docs/development.md:" $left >&2
