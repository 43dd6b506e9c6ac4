use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The stack engine whose rules a request and its reply follow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Ros,
    CloudFormation,
}

impl Dialect {
    /// CloudFormation names a stack by ARN, and ROS by a bare id.
    pub fn of_stack(stack_id: &str) -> Self {
        if stack_id.starts_with("arn:") { Self::CloudFormation } else { Self::Ros }
    }

    /// How long the engine waits when the template does not say.
    pub fn default_timeout(self) -> Duration {
        match self {
            Self::Ros => Duration::from_secs(60),
            Self::CloudFormation => Duration::from_secs(3600),
        }
    }

    pub fn max_timeout(self) -> Duration {
        match self {
            Self::Ros => Duration::from_secs(43_200),
            Self::CloudFormation => Duration::from_secs(3600),
        }
    }

    pub fn max_physical_id_bytes(self) -> usize {
        match self {
            Self::Ros => 255,
            Self::CloudFormation => 1024,
        }
    }

    /// Whether an Update may answer with a new physical id.
    pub fn allows_replacement(self) -> bool {
        self == Self::CloudFormation
    }

    /// The name in configuration and in the API.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ros => "ros",
            Self::CloudFormation => "cloudformation",
        }
    }
}

impl FromStr for Dialect {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Ros, Self::CloudFormation]
            .into_iter()
            .find(|dialect| dialect.as_str().eq_ignore_ascii_case(name))
            .ok_or("must be ros or cloudformation")
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ros => "ROS",
            Self::CloudFormation => "CloudFormation",
        })
    }
}
