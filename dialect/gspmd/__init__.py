"""GSPMD's shardings, which list devices and name no mesh. The submodules import numpy and XLA, so load them late."""

HLO_SHARDING = "mhlo.sharding"
SHARDING_CALL = "Sharding"
ENTER_MANUAL = "SPMDFullToShardShape"
LEAVE_MANUAL = "SPMDShardToFullShape"
