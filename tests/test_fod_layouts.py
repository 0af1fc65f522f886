"""Each detector export is decoded correctly or rejected at load time. The graphs return constant outputs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from framewatch.models.errors import InputError
from framewatch.models.fod import Detector

WIDTH = 320
HEIGHT = 256
CELL_COUNT = 40 * 32 + 20 * 16 + 10 * 8
CLASS_NAMES = ["bolt", "nut", "wire"]
CENTER_BOX = [160, 128, 64, 32]
CORNER_BOX = [128, 112, 192, 144]
NORMALIZED_BOX = [0.5, 0.5, 0.2, 0.125]
EXPECTED_BOX = (128, 112, 64, 32)
PROTOTYPES = np.zeros((32, 8, 8))


def make_metadata(class_count=3, **properties):
    return {"names": dict(enumerate(CLASS_NAMES[:class_count])), "task": "detect", **properties}


def make_rows(row_count, box, scores, background_scores=None, seed=0):
    """Return one object at row 7 among low-scoring candidates in the same box format."""
    rng = np.random.default_rng(seed)
    centers = rng.uniform(0, (WIDTH, HEIGHT), (row_count, 2))
    sizes = rng.uniform(8, 120, (row_count, 2))
    boxes = np.hstack([centers, sizes])
    if box is CORNER_BOX:
        boxes = np.hstack([centers - sizes / 2, centers + sizes / 2])
    if box is NORMALIZED_BOX:
        boxes /= (WIDTH, HEIGHT) * 2
    rows = np.hstack([boxes, rng.uniform(0.001, 0.01, (row_count, len(scores)))])
    if background_scores is not None:
        rows[:, 4:] = background_scores
    rows[7] = [*box, *scores]
    return rows


def make_indexed_rows(box, class_index=1, row_count=300, mask_count=0):
    coefficients = [-2] * mask_count
    return make_rows(row_count, box, [0.9, class_index, *coefficients], [0.01, 0, *coefficients])


def save_model(path, outputs, metadata, unrolled_batch=None, extra_input=False):
    """Save a graph with a dynamic batch that returns `outputs` per image, and zeros past `unrolled_batch` images."""
    constants = {"gate": np.arange(64) < (unrolled_batch or 64)}
    nodes = [
        helper.make_node("Shape", ["images"], ["batch"], end=1),
        helper.make_node("Constant", [], ["start"], value_ints=[0]),
        helper.make_node("Slice", ["gate", "start", "batch"], ["factors"]),
    ]
    for index, output in enumerate(outputs):
        constants[f"values{index}"] = output[None]
        nodes += [
            helper.make_node("Constant", [], [f"axes{index}"], value_ints=list(range(1, output.ndim + 1))),
            helper.make_node("Unsqueeze", ["factors", f"axes{index}"], [f"factors{index}"]),
            helper.make_node("Mul", [f"values{index}", f"factors{index}"], [f"output{index}"]),
        ]
    inputs = [helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 3, HEIGHT, WIDTH])]
    if extra_input:
        inputs.append(helper.make_tensor_value_info("orig_target_sizes", TensorProto.INT64, ["batch", 2]))
    graph = helper.make_graph(
        nodes,
        "detector",
        inputs,
        [helper.make_tensor_value_info(f"output{index}", TensorProto.FLOAT, None) for index in range(len(outputs))],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


YOLOV8_OUTPUT = make_rows(CELL_COUNT, CENTER_BOX, [0, 0.9, 0]).T
RTDETR_OUTPUT = make_indexed_rows(NORMALIZED_BOX)
NMS_OUTPUT = make_indexed_rows(CORNER_BOX)
INVERTED_BACKGROUND_OUTPUT = np.vstack([NMS_OUTPUT[7], NMS_OUTPUT[8:, [2, 3, 0, 1, 4, 5]]])
YOLOX_OUTPUT = make_rows(CELL_COUNT, CENTER_BOX, [0.9, 0, 1, 0])
ONE_CLASS_YOLOV5_OUTPUT = make_rows(3 * CELL_COUNT, CENTER_BOX, [0.9, 1], [0.01, 1])

SUPPORTED_EXPORTS = {
    "rtdetr": ([RTDETR_OUTPUT], make_metadata(head="RTDETRDecoder"), "nut"),
    "rtdetr_without_head": ([RTDETR_OUTPUT], make_metadata(), "nut"),
    "rtdetr_two_classes": ([RTDETR_OUTPUT], make_metadata(2), "nut"),
    "rtdetr_class_scores": ([make_rows(300, NORMALIZED_BOX, [0, 0.9, 0])], make_metadata(), "nut"),
    "rtdetr_two_class_scores": ([make_rows(300, NORMALIZED_BOX, [0.1, 0.9])], make_metadata(2), "nut"),
    "end_to_end": ([NMS_OUTPUT], make_metadata(args={"nms": False}), "nut"),
    "yolo26_negative_sizes": ([INVERTED_BACKGROUND_OUTPUT], make_metadata(author="Ultralytics"), "nut"),
    "max_det_2000": ([make_indexed_rows(CORNER_BOX, 0, 2000)], make_metadata(1), "bolt"),
    "segment_nms": ([make_indexed_rows(CORNER_BOX, mask_count=32), PROTOTYPES], make_metadata(task="segment"), "nut"),
    "yolov8_with_feature_map": ([YOLOV8_OUTPUT, PROTOTYPES], make_metadata(), "nut"),
    "names_out_of_order": ([YOLOV8_OUTPUT], {"names": {1: "nut", 2: "wire", 0: "bolt"}}, "nut"),
    "names_as_json": ([YOLOV8_OUTPUT], {"names": '{"0": "bolt", "1": "nut", "2": "wire"}'}, "nut"),
    "yolov8_without_metadata": ([YOLOV8_OUTPUT], {}, "class1"),
    "yolov5_one_class": ([ONE_CLASS_YOLOV5_OUTPUT], {"names": ["bolt"], "stride": 32}, "bolt"),
    "yolov5_one_class_few_rows": ([ONE_CLASS_YOLOV5_OUTPUT[:567]], {"names": ["bolt"], "stride": 32}, "bolt"),
    "yolov5_one_class_without_metadata": ([ONE_CLASS_YOLOV5_OUTPUT], {}, "class0"),
    "yolov6": ([make_rows(CELL_COUNT, CENTER_BOX, [1, 0, 0.9, 0], [1, 0.01, 0.01, 0.01])], {}, "class1"),
    "yolov7": ([make_rows(3 * CELL_COUNT, CENTER_BOX, [0.9, 0, 1, 0]), np.zeros((3, 32, 40, 8))], {}, "class1"),
}

REJECTED_EXPORTS = {
    "detr": ([np.full((100, 92), -3), np.full((100, 4), 0.5)], {}, "separate outputs"),
    "yolo_nas": ([NMS_OUTPUT[:, :4], np.zeros((300, 3))], make_metadata(), "separate outputs"),
    "yolox_decoded": ([YOLOX_OUTPUT], {}, "YOLOX"),
    "yolox_undecoded": ([YOLOX_OUTPUT / [100, 100, 100, 100, 1, 1, 1, 1]], {}, "YOLOX"),
    "yolov8_transposed": ([YOLOV8_OUTPUT.T], {}, "transposed YOLOv8"),
    "yolov8_normalized": ([make_rows(CELL_COUNT, NORMALIZED_BOX, [0, 0.9, 0]).T], make_metadata(), "normalized"),
    "yolov8_corners": ([make_rows(CELL_COUNT, CORNER_BOX, [0, 0.9, 0]).T], make_metadata(), "boxes are corners"),
    "yolov8_logits": ([make_rows(CELL_COUNT, CENTER_BOX, [-9, 3, -9], -9).T], make_metadata(), "from -9 to 3"),
    "pose_without_metadata": ([make_rows(CELL_COUNT, CENTER_BOX, [0.9, 150, 120, 1]).T], {}, "keypoints"),
    "obb_without_metadata": ([make_rows(CELL_COUNT, CENTER_BOX, [0.9, 0.7], [0.01, 0.7]).T], {}, "OBB angle"),
    "obb_end_to_end": ([make_rows(300, CENTER_BOX, [0.9, 2, 0.7], [0.01, 0, 0.7])], {}, "expected 0 to 1"),
    "obb": ([YOLOV8_OUTPUT], make_metadata(2, task="obb"), "its task is 'obb'"),
    "classifier": ([np.zeros(1000)], {}, "expected 3 dimensions"),
    "rtdetr_without_metadata": ([make_rows(300, NORMALIZED_BOX, [0, 0.9, 0])], {}, "normalized"),
    "indexed_centers": ([make_indexed_rows(CENTER_BOX)], make_metadata(), "not corners"),
    "indexed_normalized_corners": ([NMS_OUTPUT / [320, 256, 320, 256, 1, 1]], make_metadata(), "normalized corners"),
    "class_before_score": ([NMS_OUTPUT[:, [0, 1, 2, 3, 5, 4]]], make_metadata(), "does not fit"),
    "class_index_without_name": ([make_indexed_rows(CORNER_BOX, 5)], make_metadata(), "does not fit"),
    "unknown_nms": ([np.zeros((300, 6))], {"names": CLASS_NAMES}, "box format is unknown"),
    "nan": ([YOLOV8_OUTPUT * np.nan], make_metadata(), "NaN"),
    "names_with_gap": ([YOLOV8_OUTPUT], {"names": {0: "bolt", 1: "nut", 7: "wire"}}, "not 0 to 2"),
    "imgsz_as_number": ([YOLOV8_OUTPUT], make_metadata(imgsz=320), "'imgsz' cannot be read"),
    "names_as_number": ([YOLOV8_OUTPUT], {"names": 3}, "'names' cannot be read"),
}


@pytest.mark.parametrize("export_name", SUPPORTED_EXPORTS)
def test_supported_export_returns_the_expected_detection(tmp_path, export_name):
    outputs, metadata, expected_label = SUPPORTED_EXPORTS[export_name]
    detector = Detector(save_model(tmp_path / "model.onnx", outputs, metadata))
    (detection,) = detector.detect([detector.prepare(np.zeros((HEIGHT, WIDTH, 3), np.uint8))])[0]
    assert detection.label == expected_label
    assert detection.score == pytest.approx(0.9)
    assert detection.box == pytest.approx(EXPECTED_BOX)


@pytest.mark.parametrize("export_name", REJECTED_EXPORTS)
def test_unsupported_export_is_rejected_with_file_name_and_reason(tmp_path, export_name):
    outputs, metadata, expected_reason = REJECTED_EXPORTS[export_name]
    with pytest.raises(InputError, match=rf"model\.onnx: .*{expected_reason}"):
        Detector(save_model(tmp_path / "model.onnx", outputs, metadata))


@pytest.mark.parametrize("batch_size", [1, 3])
def test_unrolled_nms_returns_detections_for_every_tile(tmp_path, batch_size):
    metadata = make_metadata(batch=batch_size, args={"nms": True, "dynamic": True})
    detector = Detector(save_model(tmp_path / "model.onnx", [NMS_OUTPUT], metadata, unrolled_batch=batch_size))
    results = detector.network.search(np.zeros((4, HEIGHT, WIDTH, 3), np.uint8))
    assert [result.scores.max() for result in results] == pytest.approx([0.9] * 4)


def test_nms_export_without_boxes_for_the_probe_image_loads(tmp_path):
    detector = Detector(save_model(tmp_path / "model.onnx", [np.zeros((300, 6))], make_metadata(args={"nms": True})))
    assert detector.classes == CLASS_NAMES


def test_export_that_ignores_later_images_of_a_batch_is_rejected(tmp_path):
    with pytest.raises(InputError, match="a result for each of 2 images"):
        Detector(save_model(tmp_path / "model.onnx", [YOLOV8_OUTPUT], make_metadata(), unrolled_batch=1))


def test_export_with_a_second_input_is_rejected(tmp_path):
    with pytest.raises(InputError, match="orig_target_sizes"):
        Detector(save_model(tmp_path / "model.onnx", [NMS_OUTPUT], make_metadata(), extra_input=True))
