//! A client for libtpu's `RuntimeMetricService`, on loopback. The messages hold only the fields used.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::model::Bytes;

pub const METHOD: &str = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric";
pub const USED: &str = "tpu.runtime.hbm.memory.usage.bytes";
pub const TOTAL: &str = "tpu.runtime.hbm.memory.total.bytes";
pub const DUTY: &str = "tpu.runtime.tensorcore.dutycycle.percent";
const METRICS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum TpuError {
    #[error("cannot set up the TPU metrics client: {0}")]
    Setup(std::io::Error),
    #[error("libtpu's metrics on port {port} cannot be read: {}", status.message())]
    Refused { port: u16, status: Box<Status> },
}

#[derive(Clone, PartialEq, Message)]
pub struct MetricRequest {
    #[prost(string, tag = 1)]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Response {
    #[prost(message, optional, tag = 1)]
    pub metric: Option<Family>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Family {
    #[prost(message, repeated, tag = 3)]
    pub metrics: Vec<TpuMetric>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TpuMetric {
    #[prost(message, optional, tag = 1)]
    pub attribute: Option<Attribute>,
    #[prost(message, optional, tag = 3)]
    pub gauge: Option<GaugeValue>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(message, optional, tag = 2)]
    pub value: Option<AttributeValue>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AttributeValue {
    #[prost(int64, optional, tag = 3)]
    pub id: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GaugeValue {
    #[prost(double, optional, tag = 1)]
    pub double: Option<f64>,
    #[prost(int64, optional, tag = 2)]
    pub int: Option<i64>,
}

impl Response {
    /// Each id's value, where it has one that can be a size or a share.
    pub fn values(self) -> BTreeMap<i64, f64> {
        let pair = |metric: TpuMetric| {
            let gauge = metric.gauge?;
            let value = gauge
                .int
                .map(|int| int as f64)
                .or(gauge.double)
                .filter(|value| value.is_finite() && *value >= 0.0)?;
            Some((metric.attribute?.value?.id?, value))
        };
        self.metric.into_iter().flat_map(|family| family.metrics).filter_map(pair).collect()
    }
}

#[derive(Debug, Default)]
pub struct TpuFigures {
    /// Used and total, by device id.
    pub memory: BTreeMap<i64, (Bytes, Option<Bytes>)>,
    /// Percent, by chip or by device, depending on the generation.
    pub duty: BTreeMap<i64, u32>,
}

pub struct MetricsClient {
    /// Each process of a job serves on a port of its own.
    servers: Vec<(u16, Channel)>,
    runtime: tokio::runtime::Runtime,
}

impl MetricsClient {
    pub fn new(ports: &[u16]) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        let _inside = runtime.enter();
        let connect = |&port: &u16| {
            let endpoint =
                Endpoint::from_shared(format!("http://127.0.0.1:{port}")).map_err(std::io::Error::other)?;
            Ok((port, endpoint.connect_timeout(METRICS_TIMEOUT).connect_lazy()))
        };
        Ok(Self { servers: ports.iter().map(connect).collect::<std::io::Result<_>>()?, runtime })
    }

    /// Empty while no job runs, which is no fault.
    pub fn read(&self) -> Result<TpuFigures, TpuError> {
        let (mut all, mut failure) = (TpuFigures::default(), None);
        for (port, channel) in &self.servers {
            // A connection that was kept may have died with the previous job.
            let used = match self.get(channel, USED).or_else(|_| self.get(channel, USED)) {
                Ok(used) => used,
                Err(status) if status.code() == Code::Unavailable => continue,
                Err(status) => {
                    failure = Some(TpuError::Refused { port: *port, status: status.into() });
                    continue;
                }
            };
            let totals = self.get(channel, TOTAL).unwrap_or_default();
            let duty = self.get(channel, DUTY).unwrap_or_default();
            // Processes that each number their own devices from 0 are put one after another.
            let is_repeat = used.keys().any(|id| all.memory.contains_key(id));
            let (devices, chips) =
                if is_repeat { (all.memory.len() as i64, all.duty.len() as i64) } else { (0, 0) };
            all.memory.extend(used.into_iter().map(|(id, used)| {
                let total = totals.get(&id).map(|&total| Bytes(total as u64)).filter(|total| total.0 > 0);
                (id.saturating_add(devices), (Bytes(used as u64), total))
            }));
            all.duty.extend(
                duty.into_iter().map(|(id, duty)| (id.saturating_add(chips), duty.min(100.0).round() as u32)),
            );
        }
        failure.filter(|_| all.memory.is_empty()).map_or(Ok(all), Err)
    }

    fn get(&self, channel: &Channel, name: &str) -> Result<BTreeMap<i64, f64>, Status> {
        let call = async {
            let mut grpc = tonic::client::Grpc::new(channel.clone());
            grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
            let request = tonic::Request::new(MetricRequest { name: name.to_owned() });
            let codec = tonic_prost::ProstCodec::<MetricRequest, Response>::default();
            Ok(grpc.unary(request, PathAndQuery::from_static(METHOD), codec).await?.into_inner().values())
        };
        let answer = self.runtime.block_on(async { tokio::time::timeout(METRICS_TIMEOUT, call).await });
        answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("the job does not answer")))
    }
}
