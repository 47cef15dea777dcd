"""Every setting, validated. `cas_dist.config.loading` builds them from Hydra overrides."""

from cas_dist.config.schema import (
    AbstentionConfig,
    AciConfig,
    AgentConfig,
    ClusterConfig,
    Config,
    EndpointConfig,
    GrpoConfig,
    LabelsConfig,
    LearnerConfig,
    ProtocolConfig,
    RetrievalConfig,
    RewardConfig,
    SplitsConfig,
    TeacherConfig,
    ToolConfig,
    WarmStartConfig,
)

__all__ = [
    "AbstentionConfig",
    "AciConfig",
    "AgentConfig",
    "ClusterConfig",
    "Config",
    "EndpointConfig",
    "GrpoConfig",
    "LabelsConfig",
    "LearnerConfig",
    "ProtocolConfig",
    "RetrievalConfig",
    "RewardConfig",
    "SplitsConfig",
    "TeacherConfig",
    "ToolConfig",
    "WarmStartConfig",
]
