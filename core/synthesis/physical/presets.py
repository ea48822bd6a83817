"""The parameters and presets of the physical engine. This module does not import torch."""

from dataclasses import dataclass

SCREEN_TYPES = ("lcd-rgb", "lcd-bgr", "oled", "crt", "led-wall")
SURROUNDS = ("none", "bezel", "room")


@dataclass(frozen=True)
class CameraEffects:
    """The effects in a photo of a screen other than moiré. Amounts are in [0, 1.5]; see `CAMERA_EFFECT_SPECS`."""

    perspective: float = 0
    surround: str = "none"
    depth: float = 0
    glow: float = 0
    bloom: float = 0
    glare: float = 0
    sharpening: float = 0
    ragged: float = 0
    refresh: float = 0

    grid_frequency: float = 660  # Screen pixels per half-diagonal, for the ragged grid.
    row_contrast: float = 0.4  # The contrast of that grid's rows relative to its columns.
    refresh_band_count: float = 3  # Per frame height.

    @property
    def warps_image(self) -> bool:
        """Whether the output is no longer pixel-aligned with the input."""
        return self.perspective > 0 or self.surround != "none"


@dataclass(frozen=True)
class MoireParams:
    """The parameters of a simulated photo of a screen.

    Lengths are in half-diagonals of the frame, from its center, so the result is independent of the resolution.
    """

    # The panel and the sensor.
    screen: str = "lcd-rgb"
    pitch: int = 2  # Sensor pixels per screen pixel at resonance: 1, 2, 4 or 6.
    edge_adaptivity: float = 0.5  # How edge-directed the demosaicing is, in [0, 1]. It shifts the hues.
    luma_leakage: float = 0.35  # The signed gain with which demosaicing leaks stripes into luma.
    harmonic_equalization: float = 0.5  # How far weak harmonics are raised toward the strongest, in [0, 1].
    blur: float = 0.45  # The lens's σ, in sensor pixels. Lower values pass more harmonics.

    # Band geometry.
    cycles: float = 700  # Cycles of the aliased harmonic per half-diagonal. The band count is proportional to it.
    resonance_center: tuple[float, float] = (0.2, -0.1)  # Where screen and sensor are closest to resonance.
    detune: tuple[float, float] = (0, 0)  # The relative deviation of distance and roll from resonance.
    tilt: float = 0.03  # The change of scale over a half-diagonal, from perspective.
    tilt_direction: float = 20  # The direction of that change, in degrees.
    distortion: float = 0.02  # Radial; above 0 is barrel.
    waviness: float = 0.3  # The amplitude of the lens's seeded, irregular distortion.
    angle: float = 0  # In degrees.

    # Band amplitude.
    contrast: float = 0.18  # The root mean square of the widest bands, as a fraction of linear light.
    saturation: float = 1  # 0 is gray.
    cutoff_frequency: float = 32  # Of the camera's smoothing, in bands per half-diagonal.
    defocus: float = 0.35  # How fast the contrast decays with distance from `resonance_center`.

    # The pixel grid.
    grid_frequency: float = 340  # Screen pixels per half-diagonal.
    grid_contrast: float = 0.055  # Its root mean square, as a fraction of the encoded value.
    flicker: float = 0  # The amplitude of one low-frequency vertical brightness wave.

    # The camera.
    camera_strength: float = 1  # Scales its shading, color cast, tone curve, sharpening and grain.
    camera_effects: CameraEffects = CameraEffects()


MOIRE_PRESETS = {
    "classic": MoireParams(
        resonance_center=(0.15, -0.15),
        cycles=1000,
        tilt=0.022,
        distortion=0.016,
        defocus=0.25,
        cutoff_frequency=50,
        edge_adaptivity=0.3,
        luma_leakage=-0.25,
        harmonic_equalization=0.45,
        contrast=0.22,
    ),
    "rings": MoireParams(
        resonance_center=(0.4, 0.05),
        tilt=0.008,
        distortion=0.04,
        waviness=0.1,
        edge_adaptivity=1,
        harmonic_equalization=0.1,
        cutoff_frequency=45,
        contrast=0.22,
    ),
    "rainbow": MoireParams(
        cycles=230,
        edge_adaptivity=1,
        contrast=0.27,
        saturation=1.1,
        detune=(0.02, 0.015),
        harmonic_equalization=0.15,
        luma_leakage=0.2,
    ),
    "ripples": MoireParams(
        cycles=1500,
        cutoff_frequency=70,
        contrast=0.2,
        waviness=1.2,
        tilt=0.01,
        distortion=0.008,
        pitch=4,
        luma_leakage=0.9,
        saturation=0.8,
    ),
    "plaid": MoireParams(
        detune=(0.012, 0.02),
        tilt=0.008,
        distortion=0.004,
        waviness=0.15,
        harmonic_equalization=0.85,
        cutoff_frequency=45,
        defocus=0.2,
        contrast=0.22,
    ),
    "curtains": MoireParams(
        pitch=1,
        cycles=260,
        tilt=0.06,
        tilt_direction=90,
        detune=(0.04, 0),
        distortion=0.005,
        harmonic_equalization=0,
        saturation=0.6,
        contrast=0.3,
        blur=0.6,
    ),
    "subtle": MoireParams(
        contrast=0.1,
        grid_contrast=0.025,
        camera_strength=0.6,
        cycles=1000,
        detune=(-0.015, 0.01),
        tilt_direction=200,
        cutoff_frequency=45,
    ),
    "close-up": MoireParams(
        pitch=6,
        grid_frequency=230,
        grid_contrast=0.11,
        cycles=800,
        tilt_direction=130,
        harmonic_equalization=0.3,
        contrast=0.15,
    ),
    "oled": MoireParams(screen="oled", pitch=1, cycles=700, tilt_direction=250, resonance_center=(-0.1, 0)),
    "crt": MoireParams(
        screen="crt",
        grid_frequency=190,
        grid_contrast=0.12,
        flicker=0.3,
        cycles=300,
        distortion=0.07,
        tilt=0.01,
        resonance_center=(0.25, 0),
        luma_leakage=0.7,
        edge_adaptivity=1,
        contrast=0.22,
    ),
    "led-wall": MoireParams(
        screen="led-wall",
        grid_frequency=130,
        grid_contrast=0.28,
        pitch=4,
        flicker=0.1,
        cycles=500,
        harmonic_equalization=0.6,
        luma_leakage=0.8,
        contrast=0.24,
    ),
}

CAMERA_EFFECT_PRESETS = {
    "handheld": MoireParams(
        cycles=1300,
        cutoff_frequency=70,
        contrast=0.11,
        saturation=0.5,
        luma_leakage=0.9,
        tilt=0.03,
        defocus=0.8,
        grid_contrast=0,
        camera_effects=CameraEffects(
            0.4, "bezel", depth=0.45, glow=0.8, bloom=0.4, glare=0.2, sharpening=0.5, ragged=0.55
        ),
    ),
    "phone-close-up": MoireParams(
        cycles=1700,
        cutoff_frequency=80,
        contrast=0.1,
        saturation=0.6,
        luma_leakage=0.8,
        pitch=4,
        defocus=1,
        grid_contrast=0,
        camera_effects=CameraEffects(
            0.45, depth=0.7, glow=0.7, bloom=0.4, sharpening=0.7, ragged=0.8, grid_frequency=470
        ),
    ),
    "tv": MoireParams(
        cycles=1100,
        cutoff_frequency=55,
        contrast=0.14,
        saturation=0.8,
        luma_leakage=0.7,
        defocus=0.7,
        grid_contrast=0,
        camera_effects=CameraEffects(
            0.55, "room", 0.3, glow=0.6, bloom=0.7, glare=0.3, sharpening=0.5, ragged=0.4, refresh=0.25
        ),
    ),
    "stage": MoireParams(
        screen="led-wall",
        pitch=4,
        cycles=700,
        cutoff_frequency=50,
        harmonic_equalization=0.6,
        luma_leakage=0.9,
        contrast=0.15,
        saturation=0.6,
        grid_contrast=0,
        camera_effects=CameraEffects(
            0.7,
            "bezel",
            0.5,
            glow=0.25,
            bloom=1,
            sharpening=0.3,
            ragged=1,
            refresh=0.4,
            grid_frequency=260,
            row_contrast=1,
            refresh_band_count=9,
        ),
    ),
}
"""Presets with camera effects. `random` excludes them, so that its training pairs stay aligned."""
