"""The bundled plugins, as `module:attribute` by the name that a scenario uses."""

ESTIMATORS = {
    "vmp": "firmware_model.estimators.fix.vmp:PLUGIN",
    "robust": "firmware_model.estimators.fix.robust:PLUGIN",
    "track": "firmware_model.estimators.track.factory:PLUGIN",
    "pist": "firmware_model.estimators.network.pist:PLUGIN",
    "pest": "firmware_model.estimators.network.pest:PLUGIN",
    "stress": "firmware_model.estimators.network.stress:PLUGIN",
    "stress-distributed": "firmware_model.estimators.network.distributed.tracker:PLUGIN",
    "lmeds": "nodesim.analysis.fix_reference.estimators:locate_with_lmeds",
    "wls1": "nodesim.analysis.fix_reference.estimators:locate_with_wls1",
    "elsa": "nodesim.analysis.fix_reference.estimators:locate_with_elsa",
}

RANGING_PROTOCOLS = {
    "ds-twr": "firmware_model.ranging.double_sided:DS_TWR",
    "ss-twr": "firmware_model.ranging.single_sided:SS_TWR",
    "ss-twr-cfo": "firmware_model.ranging.single_sided:SS_TWR_CFO",
    "sds-twr": "firmware_model.ranging.double_sided:SDS_TWR",
    "broadcast": "firmware_model.ranging.broadcast:PLUGIN",
}

MACS = {
    "tdma": "firmware_model.mac.tdma:PLUGIN",
    "aloha": "firmware_model.mac.aloha:PLUGIN",
    "csma": "firmware_model.mac.csma:PLUGIN",
}

ATTACKS = {
    "delay": "nodesim.attacks.delay:DelayAttack",
    "stamps": "nodesim.attacks.timestamps:TimestampAttack",
    "early-peak": "nodesim.attacks.early_peak:EarlyPeakAttack",
    "carrier-offset": "nodesim.attacks.carrier_offset:CarrierOffsetAttack",
    "doppler": "nodesim.attacks.doppler:DopplerAttack",
    "collude": "nodesim.attacks.collusion:CollusionAttack",
    "position": "nodesim.attacks.false_position:FalsePositionAttack",
    "jam": "nodesim.attacks.jamming:JammingAttack",
    "replay": "nodesim.attacks.replay:ReplayAttack",
    "wormhole": "nodesim.attacks.wormhole:WormholeAttack",
    "sybil": "nodesim.attacks.sybil:SybilAttack",
    "relay": "nodesim.attacks.relay:RelayAttack",
    "false-route": "nodesim.attacks.false_route:FalseRouteAttack",
    "process": "nodesim.attacks.process:ProcessAttack",
    "firmware": "nodesim.attacks.firmware:FirmwareAttack",
}
