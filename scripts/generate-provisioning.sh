#!/usr/bin/env bash
# Regenerates infra/provisioning, which docker-compose.yml mounts, from infra/grafana.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
output_directory=$root/infra/provisioning

write_files() {
  "${PYTHON:-$root/.venv/bin/python}" -m framewatch.cli grafana files "$output_directory" \
    --prometheus http://prometheus:9090 --scrape-seconds 15 --mounted-at /etc/grafana/provisioning "$@"
}

write_files --webhook-variable GRAFANA_WEBHOOK_URL
mkdir -p "$output_directory/alerting-webhook"
mv "$output_directory/alerting/framewatch.yaml" "$output_directory/alerting-webhook/"
write_files
