//! TPUs, against a gRPC server that each test starts on loopback.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::encoding::{bytes, double, int64};
use serde_json::json;

use super::fixture::{GIB, Machine, each, fields};

const OK: u8 = 0;
const INTERNAL: u8 = 13;
const UNAVAILABLE: u8 = 14;

/// Two v5e chips, and a network card of the same maker.
fn host(ports: &[u16]) -> Machine {
    host_of(&[("04.0", "0x0063"), ("05.0", "0x0063"), ("06.0", "0x0042")], ports)
}

/// Google's PCI functions, by address and device id. Their IOMMU groups count from 4.
fn host_of(functions: &[(&str, &str)], ports: &[u16]) -> Machine {
    let mut machine = Machine::new();
    for (group, (address, device)) in (4..).zip(functions) {
        let folder = format!("sys/bus/pci/devices/0000:00:{address}");
        machine.write(&format!("{folder}/subsystem_device"), "0x004f");
        machine.write(&format!("{folder}/vendor"), "0x1ae0");
        machine.write(&format!("{folder}/device"), device);
        machine.link(&format!("{folder}/iommu_group"), &format!("../../../kernel/iommu_groups/{group}"));
    }
    machine.set("TPU_RUNTIME_METRICS_PORTS", ports.iter().map(u16::to_string).collect::<Vec<_>>().join(","));
    machine
}

fn nested(tag: u32, content: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    bytes::encode(tag, &content.to_vec(), &mut message);
    message
}

/// A `MetricResponse`, written field by field rather than with the client's own types.
fn response(metric: &str, ids: &[i64]) -> Vec<u8> {
    let entry = |id: &i64| {
        let (mut attribute, mut gauge) = (Vec::new(), Vec::new());
        int64::encode(3, id, &mut attribute);
        match metric {
            _ if metric.ends_with("hbm.memory.usage.bytes") => {
                int64::encode(2, &((id + 1) << 30), &mut gauge);
            }
            _ if metric.ends_with("hbm.memory.total.bytes") => int64::encode(2, &(15 << 30), &mut gauge),
            _ => double::encode(1, &(9.6 + *id as f64), &mut gauge),
        }
        nested(3, &[nested(1, &nested(2, &attribute)), nested(3, &gauge)].concat())
    };
    let message = nested(1, &ids.iter().flat_map(entry).collect::<Vec<_>>());
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

/// Serves figures for `ids` under the gRPC status in the cell, and gives the port.
fn serve(ids: &'static [i64], status: Arc<AtomicU8>) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = move |request: Request<Incoming>| {
        let status = status.load(Ordering::Relaxed);
        async move {
            assert_eq!(request.uri().path(), "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric");
            let metric = request.into_body().collect().await.unwrap().to_bytes();
            let body =
                if status == OK { response(&String::from_utf8_lossy(&metric), ids) } else { Vec::new() };
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), u16::from(status).into())]);
            let body =
                Full::new(Bytes::from(body))
                    .with_trailers(std::future::ready(Some(Ok::<_, Infallible>(trailers))));
            Response::builder().header("content-type", "application/grpc").body(body)
        }
    };
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(
                    server.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer.clone())),
                );
            }
        });
    });
    port
}

#[test]
fn chips_are_joined_with_libtpus_metrics_by_id() {
    let machine = host(&[serve(&[1, 0], Arc::default())]);
    machine.process(100, 1, "python", "");
    machine.open(100, 9, "/dev/vfio/5", "");
    let devices = &machine.status(&[])["devices"];
    assert_eq!(each(devices, "used_bytes"), json!([GIB, 2 * GIB]));
    assert_eq!(
        fields(&devices[1], "label backend name total_bytes utilization_percent"),
        json!(["tpu:1", "tpu", "TPU v5e", 15 * GIB, 11])
    );
    assert_eq!(
        (each(&devices[0]["processes"], "pid"), each(&devices[1]["processes"], "pid")),
        (json!([]), json!([100]))
    );
}

#[test]
fn each_core_of_a_tpu7x_has_its_own_duty_cycle_and_owner() {
    let functions = ["04.0", "04.1", "05.0", "05.1"].map(|address| (address, "0x0076"));
    for (ports, duty) in [
        (vec![serve(&[0, 1, 2, 3], Arc::default())], [10, 11, 12, 13]),
        (vec![serve(&[8, 9, 10, 11], Arc::default())], [18, 19, 20, 21]),
        (vec![serve(&[0, 1], Arc::default()), serve(&[0, 1], Arc::default())], [10, 11, 10, 11]),
    ] {
        let machine = host_of(&functions, &ports);
        machine.process(100, 1, "python", "");
        machine.open(100, 9, "/dev/vfio/5", "");
        let devices = &machine.status(&[])["devices"];
        assert_eq!(each(devices, "utilization_percent"), json!(duty));
        let owners = devices.as_array().unwrap().iter().map(|core| each(&core["processes"], "pid"));
        assert_eq!(owners.collect::<Vec<_>>(), [json!([]), json!([100]), json!([]), json!([])]);
    }
}

#[test]
fn the_two_cores_of_a_v3_chip_share_its_duty_cycle() {
    let machine = host_of(&[("04.0", "0x0027"), ("05.0", "0x0027")], &[serve(&[0, 1, 2, 3], Arc::default())]);
    assert_eq!(each(&machine.status(&[])["devices"], "utilization_percent"), json!([10, 10, 11, 11]));
}

#[test]
fn each_process_of_a_job_answers_for_its_own_chips() {
    for (first, second, used) in
        [(&[1], &[0], [GIB, 2 * GIB]), (&[0], &[0], [GIB, GIB]), (&[8], &[9], [9 * GIB, 10 * GIB])]
    {
        let machine = host(&[serve(first, Arc::default()), serve(second, Arc::default())]);
        assert_eq!(each(&machine.status(&[])["devices"], "used_bytes"), json!(used));
    }
}

#[test]
fn without_a_job_the_chips_are_listed_with_their_size_alone() {
    // Bound and not listening: it refuses connections, and no other program can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let status = host(&[closed.local_addr().unwrap().port()]).status(&[]);
    assert_eq!(
        fields(&status["devices"][0], "health used_bytes total_bytes"),
        json!(["degraded", null, 16 * GIB])
    );
    assert_eq!(status["warnings"], json!([]));
}

#[test]
fn figures_come_when_a_job_starts_and_a_failing_server_is_a_fault() {
    let status = Arc::new(AtomicU8::new(UNAVAILABLE));
    let machine = host(&[serve(&[0, 1], Arc::clone(&status))]);
    let _recorder = machine.record(&[]);
    machine.wait_for_events(1, |event| event["metadata"]["collector_health_status"] == "degraded");
    status.store(OK, Ordering::Relaxed);
    machine.wait_for_events(1, |event| event["device_used_bytes"] == 2 * GIB);
    status.store(INTERNAL, Ordering::Relaxed);
    machine.wait_for_events(1, |event| event["metadata"]["collector_health_status"] == "unhealthy");
}
