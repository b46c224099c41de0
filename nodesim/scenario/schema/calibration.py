"""The schema of a calibration file: the scenario keys that `nodesim calibrate` fits."""

from nodesim.scenario.schema.physics import Channel, Radio
from nodesim.schema_types import SchemaModel


class Calibration(SchemaModel):
    radio: Radio = Radio()
    channel: Channel = Channel()
