"""GIMP 3.2's link and vector layers, with a mocked GIMP library."""

import importlib
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from moirekit.gimp_plugin.filters import HOST_DIRECTORY


@pytest.mark.parametrize("predicate_name", ["is_link_layer", "is_vector_layer"])
def test_generated_layer_is_not_rasterized_implicitly(monkeypatch, predicate_name):
    monkeypatch.syspath_prepend(HOST_DIRECTORY)
    for name in ("gi", "gi.repository"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    return_values = {"item_get_name": "Logo", "drawable_mask_intersect": (True, 0, 0, 9, 9), "item_is_layer": True}
    layers = importlib.import_module("gimp3_layers")
    monkeypatch.setattr(layers.Gimp3Layer, "call_procedure", lambda _, name, *__: return_values.get(name))

    def create_layer(is_rasterized):
        return layers.Gimp3Layer(
            None, SimpleNamespace(**{predicate_name: lambda: True}, is_rasterized=lambda: is_rasterized)
        )

    with pytest.raises(Exception, match="“Logo” is a link or vector layer"):
        create_layer(False).check_editable(writes_pixels=True)
    create_layer(False).check_editable(writes_pixels=False, adds_layers=True)
    create_layer(True).check_editable(writes_pixels=True)
