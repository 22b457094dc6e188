//! Many hosts, with stand-ins for ssh and Prometheus. The second suite has the real ones.

mod chat;
mod identity;
mod metrics;
mod prometheus;
mod slurm;
mod ssh;
