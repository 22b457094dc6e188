//! Which memory and which limit a job met, and the advice that follows from the figures.

use std::path::Path;

use serde_json::{Value, json};

use super::{Job, assert_has, finish};
use crate::devices::fixture::fields;
use crate::support::sim::Sim;

const XLA: &str = "class JaxRuntimeError(RuntimeError): pass\n";

fn oom_of(script: &str) -> Value {
    let job = Job::new(script);
    assert_ne!(job.finish("").code, Some(0));
    job.ending()
}

#[track_caller]
fn assert_only_advice(finding: &Value, parts: &[&str]) {
    let [advice] = &finding["advice"].as_array().unwrap()[..] else { panic!("{finding:#}") };
    assert_has(advice.as_str().unwrap(), parts);
}

#[test]
fn a_tpu_s_padding_is_found_far_down_a_long_message() {
    let oom = oom_of(&format!(
        r#"{XLA}raise JaxRuntimeError('''RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory space hbm. Used 25.10G of 15.48G hbm.
''' + 'More about the program.\n' * 200 + '''  Largest program allocations in hbm:

  1. Size: 24.00G
     Operator: op_name="jit(step)/gather" source_file="Model.py" source_line=41
     Shape: f32[50331648,3]{{1,0:T(8,128)}}
     Unpadded size: 576.00M
     Extra memory due to padding: 23.44G (42.7x expansion)
''' + '\n  2. Size: 1.00M\n     Extra memory due to padding: 1.00K' * 900)"#
    ));
    assert_has(oom["message"].as_str().unwrap(), &["it needs 25.1 GiB of 15.5 GiB"]);
    assert_only_advice(&oom, &["23.4 GiB of 24.0 GiB is padding in f32[50331648,3] at Model.py:41"]);
    assert!(oom["site"]["file"].as_str().unwrap().ends_with("job.py"), "{oom:#}");
}

#[test]
fn a_kernel_s_own_memory_is_not_the_device_s() {
    let oom = oom_of(&format!(
        "{XLA}raise JaxRuntimeError('RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem. Used 22.00M of 16.00M vmem.')"
    ));
    assert_eq!(fields(&oom, "cause limit"), json!(["device", "kernel_resources"]));
    assert_only_advice(&oom, &["One kernel needs 22.0 MiB of scratch memory, and the chip has 16.0 MiB"]);
}

#[test]
fn a_kernel_that_does_not_fit_the_chip_is_no_oom() {
    let job = Job::new(
        "raise RuntimeError('No valid triton configs. OutOfMemoryError: out of resource: triton_tem_fused_0 '
    'Required: 147456 Hardware limit:101376 Reducing block sizes or `num_stages` may help.')",
    );
    assert_eq!(job.finish("").code, Some(1));
    assert_eq!(job.endings(Path::new("sink")), [Value::Null; 0]);
    let report = job.run(&["report", "--json", "sink"]).json();
    let failed = report["findings"].as_array().unwrap().iter().find(|found| found["kind"] == "failed");
    assert_only_advice(failed.unwrap(), &["needs 144 KiB of shared memory, and the chip has 99 KiB"]);
}

#[test]
fn too_many_mappings_are_not_a_lack_of_memory() {
    let most: u64 = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    assert!(most <= 1 << 20, "vm.max_map_count is too high for this test to reach");
    // Neighbouring mappings of the same kind would be merged into one.
    let oom = oom_of(
        "import mmap
held = []
while True: held.append(mmap.mmap(-1, 1, mmap.MAP_PRIVATE, mmap.PROT_READ * (len(held) % 2)))",
    );
    assert_eq!(fields(&oom, "cause limit"), json!(["host", "mappings"]));
    assert_only_advice(&oom, &["vm.max_map_count"]);
}

#[test]
fn a_launcher_s_word_of_an_oom_kill_means_the_host() {
    let oom = oom_of("print('srun: error: node-3: task 0: Out Of Memory', file=sys.stderr); sys.exit(1)");
    assert_eq!(fields(&oom, "cause reason"), json!(["host", "full"]));
}

#[test]
fn xla_without_a_device_met_the_address_space_limit() {
    let oom = oom_of(&format!(
        "{XLA}import resource
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
raise JaxRuntimeError('RESOURCE_EXHAUSTED: Failed to allocate buffer for Literal')"
    ));
    assert_eq!(fields(&oom, "cause limit"), json!(["host", "address_space"]));
    assert_only_advice(&oom, &["address-space limit of 2.0 GiB (ulimit -v)"]);
}

#[test]
fn a_library_that_fails_beside_a_large_cache_needs_that_emptied() {
    let oom = oom_of(
        "import torch
torch.hold(0, 4, cached=60); recorded(str(64 << 30))
raise RuntimeError('CUDA Error: out of memory at engine_pool.cpp:60')",
    );
    assert_only_advice(&oom, &["while PyTorch cached 60.0 GiB", "empty_cache() first"]);
}

#[test]
fn a_rank_whose_card_holds_the_others_too_is_told_of_them() {
    let job = Job::new(
        "import subprocess, torch
other = subprocess.Popen([sys.executable, '-c', 'import sys; sys.stdin.read()'], stdin=subprocess.PIPE)
with open(os.environ['NVML_SIM_FILE'], 'a') as file:
    for card, pid, gib in (0, os.getpid(), 70), (0, other.pid, 9), (1, other.pid, 70):
        print(f'proc gpu={card} pid={pid} used={gib}G', file=file)
torch.hold(0, 70)
until(lambda: any('other_ranks' in line and 'probe' in line for line in open('sink/segment-000001.jsonl')))
raise torch.OutOfMemoryError('CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 80.00 GiB of which 1.00 GiB is free.')",
    );
    let sim = Sim::of(&job, "gpu 0 total=80G\ngpu 1 total=80G");
    assert_eq!(finish(sim.attach(job.launch(""))).code, Some(1));
    assert_only_advice(&job.ending(), &["Other ranks hold 9.0 GiB of cuda:0", "map_location", "set_device"]);
}
