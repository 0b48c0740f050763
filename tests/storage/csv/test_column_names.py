import pytest

from imputeflow.errors import ConfigError
from tests.storage.csv.helpers import read_csv


def test_names_option_sets_or_replaces_column_names():
    frame = read_csv("1,a\n2,b\n", names="n, x").frame
    assert frame.to_dict(as_series=False) == {"n": [1, 2], "x": ["a", "b"]}
    assert read_csv("Zahl,Wort\n2,b\n", names=["n", "x"]).frame.to_dicts() == [{"n": 2, "x": "b"}]


def test_names_option_rejects_wrong_length():
    with pytest.raises(ConfigError, match=r"has 2 columns, but --names .* gives 3"):
        read_csv("1,a\n2,b\n", names="n,x,y")
