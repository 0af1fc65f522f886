#!/usr/bin/env bash
# Trains the shipped models into a folder, on a GPU if there is one, then checks ONNX Runtime's provider.
#   scripts/train-shipped.sh OUTPUT [camera] [paper] [traffic] [fod] [check]
# LONGER=10 trains ten times as long. BACKBONE=FOLDER and FRAMEWATCH_DRIFT__WEIGHTS=FOLDER avoid downloads.
# FRAMEWATCH_DEVICE=webgpu checks that plugin, where onnxruntime-gpu is not at hand.
# `traffic` labels the people and cars that `fod` needs, with `transformers`. TRAFFIC=FOLDER uses one made earlier.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
data=${FRAMEWATCH_TEST_DATA:-$root/../shared/data}
python=${PYTHON:-$root/.venv/bin/python}
output=${1:?give an output folder}
longer=${LONGER:-1}
traffic=${TRAFFIC:-$output/traffic}
shift
[ $# -gt 0 ] || set -- camera paper $([ -d "$traffic" ] || echo traffic) fod check

# Only the permissively licensed clips.
clips=("$data"/video/train/{udacity_highway_day,udacity_freeway_b,picar_indoor_floor,intel_carpark_down,intel_room_fixed}.mp4)

train() { "$python" -m framewatch.cli train "$@"; }

for job in "$@"; do
  case $job in
    camera) train camera "${clips[@]}" --simulated 4 --steps $((20000 * longer)) -o "$output/predictor.onnx" ;;
    paper) train camera "${clips[@]}" --network paper --learning-rate 1 --steps $((600 * longer)) -o "$output/convlstm.onnx" ;;
    traffic) "$python" "$root/scripts/label_traffic.py" "$traffic" "${clips[@]:0:2}" "${clips[@]:3}" ;;
    fod) train fod "$data/fod/foda_voc" --backgrounds "$data/fod/backgrounds" --traffic "$traffic" \
      ${BACKBONE:+--backbone "$BACKBONE"} --steps $((11000 * longer)) --min-score 0.46 --resume -o "$output/detector.onnx" ;;
    check) "$python" -m framewatch.cli model check ;;
    *) echo "unknown job: $job" >&2; exit 2 ;;
  esac
done
