"""Every setting, validated. `cas_dist.config.loading` builds them from Hydra overrides."""

from cas_dist.config.schema import (
    AciConfig,
    AgentConfig,
    ClusterConfig,
    Config,
    GrpoConfig,
    LearnerConfig,
    ProtocolConfig,
    RetrievalConfig,
    RewardConfig,
    SplitsConfig,
    ToolConfig,
    WarmStartConfig,
)

__all__ = [
    "AciConfig",
    "AgentConfig",
    "ClusterConfig",
    "Config",
    "GrpoConfig",
    "LearnerConfig",
    "ProtocolConfig",
    "RetrievalConfig",
    "RewardConfig",
    "SplitsConfig",
    "ToolConfig",
    "WarmStartConfig",
]
