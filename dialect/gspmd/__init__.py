"""GSPMD's shardings, which list devices and name no mesh. The submodules import numpy and XLA, so load them late."""

HLO_SHARDING = "mhlo.sharding"
SHARDING_CALL = "Sharding"
ENTER_MANUAL = "SPMDFullToShardShape"
LEAVE_MANUAL = "SPMDShardToFullShape"
# Shardy's stand-ins for the borders of a manual computation, which take all its values at once.
GLOBAL_TO_LOCAL = "xla.sdy.GlobalToLocalShape"
LOCAL_TO_GLOBAL = "xla.sdy.LocalToGlobalShape"
RESULT_SHARDING_CALL = "xla.sdy.FuncResultSharding"
