import json
import os

import pytest

from segdask.core.errors import SegdaskError
from segdask.formats.layouts.folder import list_folder
from segdask.formats.text import format_table, read_classes


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text("a\n")


def names(folder):
    return [entry.name for entry in list_folder(str(folder))]


def test_names_stay_distinct_even_where_a_kept_suffix_meets_a_third_image(tmp_path):
    touch(tmp_path, "a.png", "a.jpg", "a.png.jpg", "b.v2.JPG", os.fsdecode(b"\xff.png"))
    assert names(tmp_path) == ["a.jpg", "a.png", "a.png.jpg", "b.v2", os.fsdecode(b"\xff")]


def test_a_subfolder_named_images_does_not_hide_the_rest(tmp_path):
    touch(tmp_path, "images/a.jpg", "b.jpg")
    assert names(tmp_path) == ["b", "images/a"]
    touch(tmp_path, "classes.txt")
    assert names(tmp_path) == ["a"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "elsewhere/a.jpg", "photos/b.jpg")
    (tmp_path / "photos/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/loop").symlink_to(tmp_path / "photos")
    assert names(tmp_path / "photos") == ["b", "more/a"]


def test_masks_find_their_images_whatever_the_letter_case(tmp_path):
    touch(tmp_path, "Images/x/A.JPG", "Images/b.jpg", "Images/B.jpg")
    touch(tmp_path, "Masks/x/a.PNG", "Masks/b.png")
    masks = {entry.name: entry.mask for entry in list_folder(str(tmp_path))}
    assert masks == {"x/A": f"{tmp_path}/Masks/x/a.PNG", "b": f"{tmp_path}/Masks/b.png", "B": None}


@pytest.mark.parametrize(
    "text",
    [
        "image,tags\na.jpg,cow|grass\n",
        "\ufeffMy tags\r\n\r\nTags ; Image\r\ncow | grass;A.JPG\r\n;\r\n",
        'image\ttags\n"a"\t"cow"\na\tgrass\nmissing.jpg\tsky\n',
    ],
)
def test_tags_are_read_as_spreadsheets_save_them(tmp_path, text):
    touch(tmp_path, "images/a.jpg")
    (tmp_path / "tags.csv").write_bytes(text.encode())
    (entry,) = list_folder(str(tmp_path), annotated=True)
    assert json.loads(entry.labels) == {"tags": ["cow", "grass"]}


def test_boxes_take_decimal_commas_and_report_those_without_area(tmp_path, caplog):
    touch(tmp_path, "images/a.jpg")
    (tmp_path / "boxes.csv").write_text(
        "image;label;x0;y0;x1;y1\na.jpg;cow;1,5;2;30;40\na.jpg;cow;5;5;5;9\n"
    )
    (entry,) = list_folder(str(tmp_path), annotated=True)
    assert json.loads(entry.labels) == {"boxes": [["cow", 1.5, 2, 30, 40]]}
    assert "1 rows have a box with no area: line 3" in caplog.text
    (tmp_path / "boxes.csv").write_text("image;label;x0;y0;x1;y1\na.jpg;cow;1,5;2;30;1.400\n")
    with pytest.raises(SegdaskError, match="line 2, numbers have both points and commas"):
        list_folder(str(tmp_path), annotated=True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a\n\nb\n", "line 2 is empty"),
        (b"a\nb\nA\n", "lines 1 and 3"),
        (b"", "no class"),
        ("a".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_list_of_classes_is_refused_with_the_cause(tmp_path, data, cause):
    (tmp_path / "classes.txt").write_bytes(data)
    with pytest.raises(SegdaskError, match=f"classes.txt.*{cause}"):
        read_classes(str(tmp_path / "classes.txt"))


def test_text_that_looks_like_a_formula_stays_text():
    assert format_table(["a", "b"], [["=1+1", -2]]) == b"a,b\r\n'=1+1,-2\r\n"
