"""Radio profiles, and the airtime and link budget that follow from them."""

import math
from dataclasses import dataclass, replace

from firmware_model.stack.frames import FCS_BYTES
from firmware_model.units import LIGHT_M_PER_S, PS_PER_M
from nodesim.errors import SettingError
from nodesim.scenario.schema.physics import Channel, Radio

CHIP_PS = 1e6 / 499.2
CHIPS_PER_SYMBOL = {16: 496, 64: 508}  # by PRF in MHz
CHIPS_PER_BIT = {110: 4096, 850: 512, 6800: 64}  # by data rate in kb/s
PHY_HEADER_BITS = 21
PARITY_BITS, PARITY_BLOCK_BITS = 48, 330
NARROWBAND_BITS_PER_SYMBOL = 4
SHADOWING_RANGE_SIGMAS = 3


@dataclass(frozen=True)
class RadioModel:
    """The `[radio]` keys with all defaults resolved. The field defaults are the DW3000's."""

    profile: str = "dw3000"
    range_m: float = 30.0
    loss: float = 0.0
    timestamp_noise_ps: float = 160.0
    cfo_noise_ppm: float = 0.05
    carrier_mhz: float = 6489.6
    data_rate_kbps: float = 6800
    preamble_symbols: int = 128
    sfd_symbols: int = 8
    prf_mhz: int = 64
    max_frame_bytes: int = 127
    stamp_bits: int = 40
    send_granularity_ticks: int = 512
    antenna_delay_ticks: float = 16_436
    configured_antenna_delay_ticks: float | None = None
    antenna_delay_error_ticks: float = 0.0
    senses_carrier: bool = False
    turnaround_us: float = 10.0
    reports_doppler: bool = False
    tx_power_dbm: float = -14.3
    sensitivity_dbm: float = -93.0
    transmit_ma: float = 40.0
    listen_ma: float = 68.0
    sleep_ma: float = 0.00085
    supply_v: float = 3.0
    wake_up_us: float = 1000.0
    unshadowed_range_m: float = math.inf  # the range limit from path loss alone

    @property
    def nominal_range_m(self) -> float:
        """The range without shadowing, which can extend some links up to `range_m`."""
        return min(self.range_m, self.unshadowed_range_m)

    @property
    def preamble_ps(self) -> int:
        """The time from the start of a frame to its RMARKER."""
        symbols = self.preamble_symbols + self.sfd_symbols
        if self.profile == "narrowband":
            return round(symbols * NARROWBAND_BITS_PER_SYMBOL * 1e9 / self.data_rate_kbps)
        return round(symbols * CHIPS_PER_SYMBOL[self.prf_mhz] * CHIP_PS)

    def compute_tail_ps(self, length: int) -> int:
        """Return the time from the RMARKER to the end of a frame of `length` bytes plus FCS."""
        bits = 8 * (length + FCS_BYTES)
        if self.profile == "narrowband":
            return round((8 + bits) * 1e9 / self.data_rate_kbps)
        chips_per_bit = CHIPS_PER_BIT[round(self.data_rate_kbps)]
        bits += PARITY_BITS * math.ceil(bits / PARITY_BLOCK_BITS)
        header_chips = PHY_HEADER_BITS * max(chips_per_bit, CHIPS_PER_BIT[850])
        return round((header_chips + bits * chips_per_bit) * CHIP_PS)

    def compute_airtime_ps(self, length: int) -> int:
        return self.preamble_ps + self.compute_tail_ps(length)

    @property
    def max_length(self) -> int:
        """The maximum frame length available to firmware, in bytes."""
        return self.max_frame_bytes - FCS_BYTES

    @property
    def timestamp_noise_m(self) -> float:
        return self.timestamp_noise_ps / PS_PER_M

    @property
    def margin_at_1_m_db(self) -> float:
        """The link margin above the sensitivity at 1 m in free space."""
        wavelength_m = LIGHT_M_PER_S / (self.carrier_mhz * 1e6)
        loss_db = 20 * math.log10(4 * math.pi / wavelength_m)
        return self.tx_power_dbm - loss_db - self.sensitivity_dbm


_DW3000 = RadioModel()
PROFILES = {
    "dw3000": _DW3000,
    "dw1000": replace(
        _DW3000,
        profile="dw1000",
        transmit_ma=84.0,  # 94 in the preamble and 51 in the data, over a short frame
        listen_ma=130.0,
        sleep_ma=0.001,
        supply_v=3.3,
        wake_up_us=3000.0,
    ),
    "narrowband": replace(
        _DW3000,
        profile="narrowband",
        range_m=200.0,
        timestamp_noise_ps=5450.0,  # 1 m in a double-sided range
        cfo_noise_ppm=0.006,  # 10 Hz in a two-way Doppler shift
        carrier_mhz=2400.0,
        data_rate_kbps=2000,
        preamble_symbols=8,
        sfd_symbols=2,
        senses_carrier=True,
        turnaround_us=192.0,
        reports_doppler=True,
        tx_power_dbm=0.0,
        sensitivity_dbm=-88.0,
        transmit_ma=5.0,
        listen_ma=5.0,
        sleep_ma=0.001,
        wake_up_us=400.0,
    ),
    "ideal": replace(
        _DW3000,
        profile="ideal",
        range_m=1000.0,
        timestamp_noise_ps=0.0,
        cfo_noise_ppm=0.0,
        send_granularity_ticks=1,
        antenna_delay_ticks=0,
        senses_carrier=True,
        turnaround_us=2.0,
        wake_up_us=0.0,
    ),
}
# Defaults for the slower UWB data rates, which the scenario can override.
_SLOW_RATE_DEFAULTS: dict[float, dict[str, float]] = {
    850: {"preamble_symbols": 256, "sensitivity_dbm": -100.0},
    110: {"preamble_symbols": 1024, "sfd_symbols": 64, "sensitivity_dbm": -106.0},
}


def build_radio_model(radio: Radio, channel: Channel) -> RadioModel:
    overrides = radio.model_dump(exclude_none=True)
    if radio.profile != "narrowband" and radio.data_rate_kbps is not None:
        rates = [rate for rate in CHIPS_PER_BIT if rate != 110 or radio.profile != "dw3000"]
        if radio.data_rate_kbps not in rates:
            raise SettingError(
                "radio.data_rate_kbps",
                f"the {radio.profile} profile does not support {radio.data_rate_kbps:g} kb/s; use "
                f"one of {', '.join(map(str, rates))}",
            )
        overrides = _SLOW_RATE_DEFAULTS.get(radio.data_rate_kbps, {}) | overrides
    model = replace(PROFILES[radio.profile], **overrides)
    if channel.model != "path-loss":
        return model
    nominal_m, max_range_m = (
        10 ** ((model.margin_at_1_m_db + gain_db) / (10 * channel.path_loss_exponent))
        for gain_db in (0.0, SHADOWING_RANGE_SIGMAS * channel.shadowing_db)
    )
    return replace(model, range_m=radio.range_m or max_range_m, unshadowed_range_m=nominal_m)
