//! Which source the settings ask for.

use super::{Source, demo, follow, prometheus, sampler, ssh};
use crate::config::Settings;

/// Why the settings name no source that can be started.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Sampler(#[from] sampler::NoSuchProcess),
    #[error(transparent)]
    Ssh(#[from] ssh::SshError),
    #[error(transparent)]
    Prometheus(#[from] prometheus::PrometheusError),
}

pub fn choose(settings: &Settings) -> Result<Box<dyn Source>, SourceError> {
    Ok(match settings {
        Settings { demo: true, .. } => Box::new(demo::Demo),
        Settings { ssh: Some(_), .. } => Box::new(ssh::Ssh::new(settings)?),
        Settings { follow, .. } if !follow.is_empty() => {
            Box::new(follow::Follow::new(follow.clone(), settings.import.clone()))
        }
        Settings { prometheus: Some(_), .. } => Box::new(prometheus::Prometheus::new(settings)?),
        _ => Box::new(sampler::Sampler::new(settings)?),
    })
}
