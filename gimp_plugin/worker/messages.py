"""Typed forms of the messages in `host/protocol.py`. This module does not import torch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..filters import FilterName


class Size(NamedTuple):
    """A size in pixels."""

    width: int
    height: int


class Rectangle(NamedTuple):
    """A region of a layer, in pixels from its top left corner."""

    x: int
    y: int
    width: int
    height: int

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)


@dataclass(frozen=True)
class Selection:
    """The selection's coverage of `bounds`, as pixels in the babl format `format`."""

    format: str
    bounds: Rectangle
    pixels: bytes = field(repr=False)


@dataclass(frozen=True)
class OpenRequest:
    """The layer that subsequent render requests apply to, as pixels in the babl format `format`."""

    size: Size
    format: str
    pixels: bytes = field(repr=False)
    active_channels: tuple[bool, ...]
    selection: Selection | None = None


@dataclass(frozen=True)
class RenderRequest:
    """A request for a filter's result on `area`, downscaled to `size`. `values` are not yet validated."""

    filter_name: FilterName
    values: dict[str, Any]
    area: Rectangle
    size: Size
    is_preview: bool = False
    show_mask: bool = False
    request_id: int = 0


@dataclass(frozen=True)
class RenderReply:
    """The pixels for `request`: one block, or with `opacities` one each for a Multiply and a Grain merge layer."""

    request: RenderRequest
    blocks: list[bytes] = field(repr=False)
    opacities: tuple[float, float] | None = None
    notice: str | None = None
    is_draft: bool = False

    def to_header(self) -> dict[str, Any]:
        """Return the reply's JSON header, without the optional fields that are not set."""
        header = {"id": self.request.request_id, "area": self.request.area, "size": self.request.size}
        optional_fields = {"opacities": self.opacities, "notice": self.notice, "is_draft": self.is_draft}
        return header | {name: value for name, value in optional_fields.items() if value}


def parse_request(header: dict[str, Any], blocks: list[bytes]) -> OpenRequest | RenderRequest:
    """Convert the JSON `header` and binary `blocks` of an `open` or `render` message to a typed request."""
    if layer := header.get("open"):
        selection = None
        if "selection_format" in layer:
            selection = Selection(layer["selection_format"], Rectangle(*layer["bounds"]), blocks[1])
        size = Size(layer["width"], layer["height"])
        return OpenRequest(size, layer["format"], blocks[0], tuple(layer["active_channels"]), selection)
    fields = header["render"]
    return RenderRequest(
        filter_name=FilterName(fields["filter_name"]),
        values=fields["values"],
        area=Rectangle(*fields["area"]),
        size=Size(*fields["size"]),
        is_preview=fields["is_preview"],
        show_mask=fields["show_mask"],
        request_id=header["id"],
    )
