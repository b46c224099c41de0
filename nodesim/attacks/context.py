"""An attack's whole view of the network. Nodes are addresses, and points have three coordinates."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol

lazy import numpy as np
lazy from numpy.typing import NDArray

lazy from firmware_model.site import Site
lazy from firmware_model.stack.settings import RecordFormat, ReportSettings

type Vector = NDArray[np.float64]
ProcessGenerator = Generator[Any, Any]  # yields SimPy events


class InterceptedFrame(Protocol):
    """A frame whose preamble is about to start."""

    @property
    def data(self) -> bytes: ...
    @property
    def time_ps(self) -> int: ...
    @property
    def frame_type(self) -> int: ...
    def delay(self, delay_ns: float, receiver: str | None = None) -> None: ...
    def drop(self, receiver: str | None = None) -> None: ...
    def rewrite(self, data: bytes) -> None: ...


class ControlledNode(Protocol):
    """The members of `NodeHandle` that the bundled attacks use."""

    def move_to(self, position_m: Sequence[float], speed_mps: float = ...) -> None: ...
    def set_clock_ppm(self, clock_ppm: float) -> None: ...


class PlanningContext(Protocol):
    """What one attack knows before the run starts."""

    key: str  # of the attack in the scenario, for a `SettingError`
    nodes: list[int]  # after `share` is applied
    targets: list[int] | None  # None means all
    dimensions: int
    nominal_range_m: float
    host: int | None
    is_distributed: bool  # the estimator runs on the peers

    def get_node_id(self, address: int) -> str: ...
    def is_mobile(self, address: int) -> bool: ...
    def is_anchor(self, address: int) -> bool: ...
    def has_stack(self, address: int) -> bool: ...

    def parse_point(self, point_m: Sequence[float], name: str) -> Vector:
        """Check that `point_m`, the value of the key `name`, has the world's dimensions."""

    def get_frame_codes(self, names: Sequence[str] | None) -> frozenset[int] | None:
        """Return the type codes for a `FrameRule.frames` value, or None for `ALL_FRAMES`."""


class AttackContext(PlanningContext, Protocol):
    """What one attack can observe and change during the run."""

    simulation: Any  # the running `nodesim.Simulation`
    site: Site
    round_ps: int
    max_frame_bytes: int
    trailer_bytes: int
    record_format: RecordFormat

    @property
    def now_ps(self) -> int: ...

    def create_timeout(self, delay_ps: int) -> Any: ...
    def create_rng(self, address: int) -> np.random.Generator: ...
    def get_node(self, address: int) -> ControlledNode: ...
    def get_position_m(self, address: int) -> Vector: ...
    def get_clock_ppm(self, address: int) -> float: ...
    def get_report_settings(self, address: int) -> ReportSettings: ...
    def compute_airtime_ps(self, length_bytes: int) -> int: ...

    def get_strength(self, time_ps: int) -> float:
        """Return the attack's strength under its schedule and ramp, from 0 (inactive) to 1."""

    def start_process(self, generator: ProcessGenerator) -> Any:
        """Start a further process, whose frame changes are labelled as this attack's."""

    def load_script(self, reference: str, name: str) -> Callable[..., ProcessGenerator]:
        """Load the generator function `file.py:function`, the value of the key `name`."""

    def intercept_frames(
        self, address: int, callback: Callable[[InterceptedFrame], None]
    ) -> ProcessGenerator:
        """Call `callback` on each frame that node `address` sends while the attack is active."""

    def strip_trailer(self, frame: InterceptedFrame) -> bytearray:
        """Return the bytes of `frame` without its replay counter and authentication tag."""

    def rewrite_and_sign(self, signer: int, frame: InterceptedFrame, contents: bytearray) -> None:
        """Replace the `contents` of `frame`, keeping its counter and adding the tag of `signer`."""

    def inject_frame(
        self, data: bytes, position_m: Vector, clock_ppm: float, max_range_m: float
    ) -> None: ...

    def label_range(self, reporter: int, neighbour: int, time_ps: int) -> None:
        """Label the reported range between two nodes, measured at `time_ps`, as attacked."""

    def shift_announced_positions(self, shift_m: Vector) -> None:
        """Add `shift_m` to the navigation input of `nodes`. Requires `announces_position`."""

    def set_false_position(self, point_m: Vector, velocity_m_per_ps: Vector | float) -> None:
        """Set the position to which the attack's `STEERING` rules steer, from now on."""
