"""Color spaces declared by CICP codes or by gamma and primaries, and their conversion to an ICC profile."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import MoirekitError

type TransferFunction = Callable[[np.ndarray], np.ndarray]
"""Maps encoded values in [0, 1] to linear light in [0, 1]."""

_D65 = (0.3127, 0.329)
_D50 = np.array([0.9642, 1, 0.8249])
_HDR_REFERENCE_WHITE_NITS = 203
_HIGHLIGHT_KNEE = 0.5
SRGB_CHROMATICITIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
"""The CIE x and y of white, red, green and blue."""
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_SMPTE = (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
# Indexed by ITU-T H.273 code point, where 2 means unspecified.
_PRIMARIES = {
    **dict.fromkeys((1, 2), SRGB_CHROMATICITIES),
    4: (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys((6, 7), _SMPTE),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def apply_srgb_eotf(values: np.ndarray) -> np.ndarray:
    """Convert sRGB values in [0, 1] to linear light."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def _apply_pq_eotf(values: np.ndarray) -> np.ndarray:
    power = values ** (1 / 78.84375)
    return _compress_highlights(
        10000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    )


def _apply_hlg_eotf(values: np.ndarray) -> np.ndarray:
    scene = np.where(values <= 0.5, values**2 / 3, (np.exp((values - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return _compress_highlights(1000 * scene**1.2)


def _compress_highlights(nits: np.ndarray) -> np.ndarray:
    """Tone-map to SDR for viewers without HDR support. HDR viewers read the profile's CICP tag instead."""
    relative_luminance = nits / _HDR_REFERENCE_WHITE_NITS
    return np.where(
        relative_luminance < _HIGHLIGHT_KNEE,
        relative_luminance,
        1 - (1 - _HIGHLIGHT_KNEE) * _HIGHLIGHT_KNEE / relative_luminance.clip(_HIGHLIGHT_KNEE),
    )


# In a still image, viewers display the SDR video transfer functions as sRGB.
_TRANSFER_FUNCTIONS: dict[int, TransferFunction] = {
    **dict.fromkeys((1, 2, 6, 7, 13, 14, 15), apply_srgb_eotf),
    **{
        4: lambda values: values**2.2,
        5: lambda values: values**2.8,
        8: lambda values: values,
        16: _apply_pq_eotf,
        18: _apply_hlg_eotf,
    },
}


@dataclass(frozen=True)
class ColorMetadata:
    """An RGB color space: its chromaticities, ordered as in `SRGB_CHROMATICITIES`, and its transfer `curve`."""

    chromaticities: Sequence[float]
    curve: TransferFunction
    cicp_codes: tuple[int, int] | None = None
    """The CICP code points of the primaries and the transfer function."""

    @staticmethod
    def from_cicp(primaries: int, curve: int) -> "ColorMetadata | None":
        """Return the color space of two ITU-T H.273 code points, or None if it is displayed as sRGB."""
        if primaries not in _PRIMARIES or curve not in _TRANSFER_FUNCTIONS:
            raise MoirekitError(f"its color space is unsupported (CICP {primaries}/{curve}); save it as sRGB")
        metadata = ColorMetadata(_PRIMARIES[primaries], _TRANSFER_FUNCTIONS[curve], (primaries, curve))
        return None if (metadata.chromaticities, metadata.curve) == (SRGB_CHROMATICITIES, apply_srgb_eotf) else metadata

    def build_icc_profile(self, is_gray: bool) -> bytes:
        """Return an ICC v4 display profile of this color space, for a grayscale or an RGB image."""
        levels = np.rint(65535 * self.curve(np.linspace(0, 1, 1024)).clip(0, 1)).astype(">u2")
        curve = b"curv" + struct.pack(">II", 0, len(levels)) + levels.tobytes()
        tags = {
            b"desc": _encode_text_tag("From the file's colour tags"),
            b"cprt": _encode_text_tag("CC0"),
            b"wtpt": _encode_fixed_point_tag(b"XYZ ", _D50),
        }
        if is_gray:
            tags[b"kTRC"] = curve
        else:
            white, *primaries = (np.array([x, y, 1 - x - y]) / y for x, y in np.reshape(self.chromaticities, (4, 2)))
            to_xyz = np.transpose(primaries) * np.linalg.solve(np.transpose(primaries), white)
            adaptation = np.linalg.solve(_BRADFORD, ((_BRADFORD @ _D50) / (_BRADFORD @ white))[:, None] * _BRADFORD)
            tags[b"chad"] = _encode_fixed_point_tag(b"sf32", adaptation)
            for name, column in zip((b"r", b"g", b"b"), (adaptation @ to_xyz).T, strict=True):
                tags |= {name + b"XYZ": _encode_fixed_point_tag(b"XYZ ", column), name + b"TRC": curve}
            if self.cicp_codes:
                tags[b"cicp"] = b"cicp" + bytes([0, 0, 0, 0, *self.cicp_codes, 0, 1])
        table, data, data_offset = b"", b"", 132 + 12 * len(tags)
        for name, content in tags.items():
            table += struct.pack(">4sII", name, data_offset + len(data), len(content))
            data += content + bytes(-len(content) % 4)
        fields = (
            data_offset + len(data),
            0x04400000,
            b"mntr",
            b"GRAY" if is_gray else b"RGB ",
            b"XYZ ",
            2025,
            1,
            1,
            b"acsp",
        )
        header = struct.pack(">I4xI4s4s4s3H6x4s28x", *fields) + _encode_fixed_point_tag(b"", _D50)[4:]
        return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data


def _encode_fixed_point_tag(type_signature: bytes, values: np.ndarray) -> bytes:
    return type_signature + bytes(4) + np.rint(65536 * values).astype(">i4").tobytes()


def _encode_text_tag(text: str) -> bytes:
    return b"mluc" + struct.pack(">III4sII", 0, 1, 12, b"enUS", 2 * len(text), 28) + text.encode("utf-16-be")
