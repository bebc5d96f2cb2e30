import numpy as np
import pytest

from clserve.errors import ServiceError
from clserve.kernels.slicing import parse_index
from tests.harness import define


@pytest.mark.parametrize(
    ("data", "params", "expected"),
    [
        (np.arange(10), {"index": "9:0:-3"}, [9, 6, 3]),
        (np.arange(10), {"index": "9:2:-1"}, [9, 8, 7, 6, 5, 4, 3]),
        (np.arange(1, 5), {"begin": [-1], "end": [2**63 - 1], "strides": [-1]}, []),
        (np.arange(1, 5), {"begin": [-1], "end": [-(2**63)], "strides": [-1]}, [4, 3, 2, 1]),
        (np.arange(1, 5), {"begin": [1], "end": [4], "strides": [2**63 - 1]}, [2]),
        (np.arange(5), {"index": "0:5:-1"}, []),
        (np.arange(24).reshape(2, 3, 4), {"index": "..., :1, 2:"}, [[[2, 3]], [[14, 15]]]),
        (np.arange(24).reshape(2, 3, 4), {"index": "..., 0"}, [[0, 4, 8], [12, 16, 20]]),
        (np.arange(6).reshape(2, 3), {"index": "-1, 1"}, 4),
        (np.array(7), {"index": "None"}, [7]),
        (np.array(7), {"begin": [], "end": []}, 7),
    ],
)
def test_known_results(harness, data, params, expected):
    assert harness.check("strided_slice", params, {"data": data}).tolist() == expected


@pytest.mark.parametrize(
    ("masks", "index"),
    [
        ({"begin_mask": 0b010}, np.s_[1:3, :3:2, 2:0:-1]),
        ({"end_mask": [0, 0, 1]}, np.s_[1:3, 1:3:2, 2::-1]),
        ({"ellipsis_mask": 0b010}, np.s_[1:3, ..., 2:0:-1]),
        ({"new_axis_mask": [1]}, np.s_[None, 1:3:2, 2:0:-1]),
        ({"shrink_axis_mask": 0b001, "begin_mask": 0b001}, np.s_[1, 1:3:2, 2:0:-1]),
        ({"shrink_axis_mask": 1, "new_axis_mask": 1}, np.s_[None, 1:3:2, 2:0:-1]),
        ({"ellipsis_mask": 1, "new_axis_mask": 1}, np.s_[..., 1:3:2, 2:0:-1]),
        ({"new_axis_mask": 0b1000}, np.s_[1:3, 1:3:2, 2:0:-1]),
    ],
)
def test_masks_describe_entries_and_the_first_match_wins(masks, index):
    data = np.arange(4 * 5 * 3 * 6).reshape(4, 5, 3, 6)
    params = {"begin": [1, 1, 2], "end": [3, 3, 0], "strides": [1, 2, -1], **masks}
    assert define("strided_slice", params, {"data": data}).tolist() == data[index].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "...,::-2,None,0",
        " [ ..., : : -2 , np.newaxis , +0 , ] \r\n",
        "(Ellipsis, None:None:- 2, None, 0)",
        "\N{HORIZONTAL ELLIPSIS},\N{NO-BREAK SPACE}::\N{MINUS SIGN}2, None, 0",
    ],
)
def test_notation_as_people_type_it(text):
    assert parse_index(text) == [..., slice(None, None, -2), None, 0]


@pytest.mark.parametrize("text", ["1,,2", ",", "1:2:3:4", "1.5", "1+1", "[0, 1], 2", "print(1)", "..", "1_0", "9" * 99])
def test_notation_refuses_everything_else(text):
    with pytest.raises(ServiceError, match="must be an integer") as refusal:
        parse_index(text)
    assert refusal.value.field == "params.index"
