"""The `relay` attack."""

from collections import deque
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from firmware_model.units import TICKS_PER_PS, ps_from_s
from nodesim.attacks.context import (
    AttackContext,
    InterceptedFrame,
    PlanningContext,
    ProcessGenerator,
)
from nodesim.attacks.plugin import NodeIds, RampedAttack, check_dependent_key
from nodesim.errors import SettingError
from nodesim.schema_types import Seconds, UnitInterval
lazy from firmware_model.stack import records
lazy from firmware_model.stack.frames import FrameType, get_signed, get_uint16, put_signed
lazy from firmware_model.stack.reports import BATCH_ID_OFFSET, FIRST_RECORD_OFFSET


class RelayAttack(RampedAttack):
    """Insiders drop, delay or alter the records that they forward."""

    kind: Literal["relay"]
    action: Literal["drop", "hold", "alter"]
    targets: NodeIds | None = None
    """Only the records from or about these nodes. Default: all."""
    chance: UnitInterval = 1.0
    """The probability of attacking each record."""
    hold_s: Seconds | None = None
    """For `hold`: the delay. Delayed records appear to be current."""
    add_m: Annotated[float, Field(ge=-1000, le=1000)] | None = None
    """For `alter`: added to each range."""

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        key, action = context.key, self.action
        check_dependent_key(f"{key}.hold_s", self.hold_s, action == "hold", 'action = "hold"')
        check_dependent_key(f"{key}.add_m", self.add_m, action == "alter", 'action = "alter"')
        for address in context.nodes if self.has_effect() and self.chance else ():
            if context.host in (None, address) or not context.has_stack(address):
                raise SettingError(
                    f"{key}.nodes",
                    f"{context.get_node_id(address)} forwards no records; this attack requires a "
                    "host, and a node other than the host that runs the stack",
                )

    def has_effect(self) -> bool:
        return 0 not in (self.hold_s, self.add_m)

    def get_target_ids(self) -> list[str] | None:
        return self.targets

    def get_probability(self) -> float:
        return self.chance

    def create_processes(self, context: AttackContext) -> Iterator[ProcessGenerator]:
        for address in context.nodes:
            relay = _MaliciousRelay(context, self, address)
            yield context.intercept_frames(address, relay.tamper_with_frame)


class _MaliciousRelay:
    def __init__(self, context: AttackContext, attack: RelayAttack, address: int) -> None:
        self._context, self._attack, self._address = context, attack, address
        self._record_format = context.record_format
        self._age_shift = context.get_report_settings(address).age_shift
        self._rng = context.create_rng(address)
        self._capacity_bytes = context.max_frame_bytes - context.trailer_bytes
        self._delayed_records: deque[tuple[int, bytearray]] = deque()  # with release times
        self._last_batch, self._last_report = -1, bytearray()

    def tamper_with_frame(self, frame: InterceptedFrame) -> None:
        report = self._context.strip_trailer(frame)
        if frame.frame_type != FrameType.REPORT or len(report) <= FIRST_RECORD_OFFSET:
            return
        if report[FIRST_RECORD_OFFSET] & records.KIND_MASK == records.RecordKind.RESULT:
            return  # downlink from the host
        # A retry must match the first attempt.
        if get_uint16(report, BATCH_ID_OFFSET) != self._last_batch:
            self._last_batch = get_uint16(report, BATCH_ID_OFFSET)
            self._last_report = self._tamper_with_report(report)
        if self._last_report[BATCH_ID_OFFSET:] != report[BATCH_ID_OFFSET:]:
            modified = report[:BATCH_ID_OFFSET] + self._last_report[BATCH_ID_OFFSET:]
            self._context.rewrite_and_sign(self._address, frame, modified)

    def _tamper_with_report(self, report: bytearray) -> bytearray:
        attack, now_ps = self._attack, self._context.now_ps
        strength = self._context.get_strength(now_ps)
        probability = attack.chance * (strength if attack.action == "drop" else 1.0)
        modified = report[:FIRST_RECORD_OFFSET]
        for record in self._iter_records(report):
            if not (self._is_targeted(record) and self._rng.random() < probability):
                modified += record
                continue
            self._label_record(record)
            if attack.hold_s is not None:
                self._delayed_records.append((now_ps + ps_from_s(strength * attack.hold_s), record))
            elif attack.add_m is not None:
                modified += self._add_range_bias(record, round(1000 * strength * attack.add_m))
        delayed = self._delayed_records
        while (
            delayed
            and delayed[0][0] <= now_ps
            and len(modified) + len(delayed[0][1]) <= self._capacity_bytes
        ):
            modified += delayed.popleft()[1]
        return modified

    def _label_record(self, record: bytearray) -> None:
        if record[0] & records.KIND_MASK == records.RecordKind.RANGE:
            age_ticks = get_uint16(record, records.AGE_OFFSET) << self._age_shift
            time_ps = self._context.now_ps - round(age_ticks / TICKS_PER_PS)
            endpoints = (
                get_uint16(record, records.ORIGIN_OFFSET),
                get_uint16(record, records.BODY_OFFSET),
            )
            self._context.label_range(*endpoints, time_ps)

    def _iter_records(self, report: bytearray) -> Iterator[bytearray]:
        offset = FIRST_RECORD_OFFSET
        while offset < len(report):
            size_bytes = records.get_record_size(
                self._record_format, report[offset] & records.KIND_MASK
            )
            yield report[offset : offset + size_bytes]
            offset += size_bytes

    def _is_targeted(self, record: bytearray) -> bool:
        nodes = [get_uint16(record, records.ORIGIN_OFFSET)]
        if nodes[0] == self._address:
            return False
        if record[0] & records.KIND_MASK == records.RecordKind.RANGE:
            nodes.append(get_uint16(record, records.BODY_OFFSET))
        targets = self._context.targets
        return targets is None or any(node in targets for node in nodes)

    def _add_range_bias(self, record: bytearray, added_mm: int) -> bytearray:
        if record[0] & records.KIND_MASK == records.RecordKind.RANGE:
            size_bytes = self._record_format.range_bytes
            range_mm = get_signed(record, records.RANGE_OFFSET, size_bytes)
            put_signed(record, records.RANGE_OFFSET, range_mm + added_mm, size_bytes)
        return record
