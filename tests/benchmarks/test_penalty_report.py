import json

from benchmarks.penalty import cells, report


def test_candidates_are_chosen_on_validation_across_activations(tmp_path):
    listed = [
        cell for cell in cells.list_cells(["genz"], (0, 1), False, tmp_path) if cell.method_name == "l2"
    ]
    scores = [
        {"validation": [[2, float("nan")], [1, 5]], "test": [[0, 0], [7, 0]]},
        {"validation": [[3, 1], [4, 2]], "test": [[0, 9], [0, 0]]},
    ]
    (tmp_path / "cells").mkdir()
    for cell, saved in zip(listed, scores, strict=True):
        assert not report.collect(listed)  # a method with an unfinished cell is left out
        cell.path.write_text(json.dumps(saved | {"seconds": 1, "device": "cpu"}))
    assert report.collect(listed)["l2"]["genz"]["test"].tolist() == [9, 7]
