use serde_json::{Value, json};

use super::*;
use crate::model::Bytes;
use crate::model::OomCause::{Device, Host};

#[test]
fn the_corpus_is_classified_right_with_sizes_within_one_percent() {
    let corpus = include_str!("../../../tests/corpus/oom-messages.jsonl");
    assert_eq!(corpus.lines().count(), 24);
    for case in corpus.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let text = OomText::read(case["exception_type"].as_str().unwrap(), case["message"].as_str().unwrap());
        assert_eq!(json!(text.class.map(|class| class.cause)), case["kind"], "{case}");
        match (text.figures.requested, case["requested_bytes"].as_f64()) {
            (Some(found), Some(truth)) => assert!((found.as_f64() / truth - 1.0).abs() < 0.01, "{case}"),
            (found, truth) => assert!(found.is_none() && truth.is_none(), "{case}"),
        }
    }
}

/// Reads `Type: message`, or a bare line of output that starts with `: `.
fn read(error: &str) -> OomText {
    let (name, message) = error.split_once(": ").unwrap();
    OomText::read(name, message)
}

#[test]
fn a_device_s_errors_give_their_request() {
    for (error, requested) in [
        ("OutOfMemoryError: HIP out of memory. Tried to allocate 512 bytes.", Some(512)),
        ("cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 2,048,000 bytes", Some(2_048_000)),
        (
            "XlaRuntimeError: Attempting to reserve 1.50G at the bottom of memory. That was not possible.",
            Some(3 << 29),
        ),
        (
            "XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB (2147483648B)",
            Some(2 << 30),
        ),
        ("DistBackendError: NCCL error\nLast error:\nFailed to CUDA malloc 6291456 bytes", Some(6 << 20)),
        ("RuntimeError: [malloc] Unable to allocate 2147483648 bytes.", Some(2 << 30)),
        ("RuntimeError: [metal::malloc] Attempting to allocate 4096 bytes which is greater than", Some(4096)),
        (
            "RuntimeError: CUDA out of memory. Tried to allocate 2 KiB.\nW0101 out of resource: shared memory",
            Some(2048),
        ),
        (
            "RuntimeError: CUDA error: out of memory\nsrun: error: node-3: task 0: Exited with exit code 1",
            None,
        ),
        ("RuntimeError: Invalid buffer size: 30.00 GB", Some(30 << 30)),
        ("RuntimeError: CUDA error: HIPBLAS_STATUS_ALLOC_FAILED", None),
    ] {
        let text = read(error);
        assert_eq!(text.class.map(|class| class.cause), Some(Device), "{error}");
        assert_eq!(text.limit, None, "{error}");
        assert_eq!(text.figures.requested, requested.map(Bytes), "{error}");
    }
}

#[test]
fn the_host_s_errors_are_told_by_the_whole_message() {
    use OomLimit::{LockedMemory, PinnedMemory};
    for (error, requested, limit) in [
        (
            "ResourceExhaustedError: OOM when allocating tensor with shape[4,8] and type int64 on /device:CPU:0",
            Some(256),
            None,
        ),
        ("MemoryError: Unable to allocate 1.00 EiB for an array", Some(1 << 60), None),
        ("MemoryError: Unable to allocate 745. GiB for an array", Some(745 << 30), None),
        ("OSError: [Errno 12] Cannot allocate memory", None, None),
        (
            "ProcessRaisedException: Traceback:\n  File \"a.py\", line 3\n    grow()\nMemoryError\n",
            None,
            None,
        ),
        (
            "JaxRuntimeError: INTERNAL: Error preparing computation: Out of memory allocating 400 bytes.",
            Some(400),
            None,
        ),
        (": LLVM ERROR: out of memory", None, None),
        (": srun: error: node-3: task 0: Out Of Memory", None, None),
        (": slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", None, None),
        (
            "DistBackendError: Call to ibv_reg_mr failed with error Cannot allocate memory",
            None,
            Some(LockedMemory),
        ),
        (
            "RuntimeError: Caught RuntimeError in pin memory thread.\nCUDA error: out of memory",
            None,
            Some(PinnedMemory),
        ),
        ("DistBackendError: Failed to CUDA host alloc 1024 bytes", Some(1024), Some(PinnedMemory)),
    ] {
        let text = read(error);
        assert_eq!((text.class.map(|class| class.cause), text.limit), (Some(Host), limit), "{error}");
        assert_eq!(text.figures.requested, requested.map(Bytes), "{error}");
    }
}

#[test]
fn errors_that_only_sound_like_an_oom_are_none() {
    for error in [
        "ValueError: Caught ValueError in worker 0.\n  File \"a.py\", line 3\n    log('out of memory')\nValueError: no",
        "InductorError: No valid triton configs. OutOfMemoryError: out of resource: mm Required: 9 Hardware limit:8",
        "RuntimeError: CUBLAS_STATUS_ALLOC_FAILED\nkernel.cu:7: block: [0,0,0] Assertion `index < size` failed.",
    ] {
        assert_eq!(read(error).class, None, "{error}");
    }
}

#[test]
fn the_table_of_the_asynchronous_allocator_gives_its_sizes() {
    let table = |cap: &str| {
        Figures::read(&format!(
            "Allocation on device 2 would exceed allowed memory. (out of memory)
Currently allocated     : 20.00 GiB
Requested               : 512.00 MiB
Device limit            : 24.00 GiB
Free (according to CUDA): 0 bytes
PyTorch limit (set by user-supplied memory fraction)
                        : {cap} GiB"
        ))
    };
    let expected = Figures {
        requested: Some(Bytes::mib(512)),
        capacity: Some(Bytes::gib(24)),
        free: Some(Bytes(0)),
        allocated: Some(Bytes::gib(20)),
        device: Some(2),
        ..Figures::default()
    };
    assert_eq!(table("17179869184.00"), expected);
    assert_eq!(table("20.00").allowed, Some(Bytes::gib(20)));
}

#[test]
fn the_job_is_the_smallest_listed_process_that_could_hold_its_pool() {
    let others = |listed: &[u64]| {
        let listed = listed.iter().map(|gib| format!("Process {gib} has {gib} GiB memory in use."));
        let figures = Figures::read(&format!(
            "total capacity of 80 GiB of which 0 bytes is free. {} 29 GiB is allocated by PyTorch, and 1 GiB is \
             reserved by PyTorch but unallocated.",
            listed.collect::<String>()
        ));
        let pids: Vec<_> = figures.others.iter().filter_map(|other| other.pid).collect();
        (figures.held_by_others().unwrap().0 >> 30, pids)
    };
    assert_eq!(others(&[80]), (0, vec![]));
    assert_eq!(others(&[2, 31, 47]), (49, vec![47, 2]));
    assert_eq!(others(&[]), (50, vec![]));
}
