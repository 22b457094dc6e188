//! Devices of JAX, TensorFlow and ROCm, which no simulator runs: their published figures, on
//! simulated cards.

use serde_json::Value;

use super::{Job, finish};
use crate::support::sim::Sim;

const GIB: u64 = 1 << 30;
const MODULES: &str = "from types import ModuleType, SimpleNamespace as Thing
GIB = 1 << 30
def module(name, **parts):
    made = ModuleType(name); vars(made).update(parts); sys.modules[name] = made
def jax(platform, *each):
    devices = [Thing(platform=platform, device_kind=platform, memory_stats=lambda sizes=sizes: {name: int(gib * GIB) for name, gib in sizes.items()}) for sizes in each]
    module('jax._src.xla_bridge', _default_backend=platform, _backends={platform: Thing(local_devices=lambda: devices)})
def preallocate(*cards):
    with open(os.environ['NVML_SIM_FILE'], 'a') as file: file.writelines(f'proc gpu={card} pid={os.getpid()} used=77G\\n' for card in cards)
def settle():
    recorded('\"device_used_bytes\":82678120448'); time.sleep(3)
";

fn cards_in_status(job: &Job) -> Vec<Value> {
    let status = job.run(&["status", "--json", "--follow", "sink"]).json();
    status["devices"].as_array().unwrap().clone()
}

#[test]
fn what_a_tpu_reserves_for_its_programs_is_taken() {
    let job = Job::new(&format!(
        "{MODULES}jax('tpu', dict(bytes_in_use=2.648, bytes_reserved=27.251, largest_free_block_bytes=1.347, bytes_limit=31.246))
recorded('tpu')"
    ));
    assert_eq!(job.finish("").code, Some(0));
    let tpu = &cards_in_status(&job)[0];
    assert_eq!((tpu["percent"].as_f64(), tpu["fragmentation"].as_f64()), (Some(95.69), Some(0.0)));
    assert_eq!(tpu["allocated_bytes"], (2.648 * GIB as f64) as u64);
}

#[test]
fn pools_that_are_taken_at_the_start_on_several_cards_raise_no_alert() {
    let jax = "jax('gpu', *[dict(bytes_in_use=gib, pool_bytes=76, bytes_limit=76) for gib in (10, 0)])";
    let tensorflow = "module('tensorflow.python.eager.context', context_safe=lambda: Thing(_initialized=True))
module('tensorflow', config=Thing(list_logical_devices=lambda kind: [kind] * 2 * (kind == 'GPU'),
    experimental=Thing(get_memory_info=lambda name: dict.fromkeys(['current', 'peak'], 10 * GIB * (name == 'GPU:0')))))";
    for framework in [jax, tensorflow] {
        let job = Job::new(&format!("{MODULES}{framework}\npreallocate(1, 2); settle()"));
        let sim = Sim::of(&job, "gpu 0 total=80G\ngpu 1 total=80G\ngpu 2 total=80G");
        let mut command = sim.attach(job.launch(""));
        command.env("CUDA_VISIBLE_DEVICES", "2,1");
        assert_eq!(finish(command).code, Some(0));
        let row =
            |card: &Value| (card["label"].to_string(), card["percent"].as_f64().unwrap().round() as u32);
        let rows: Vec<_> = cards_in_status(&job).iter().map(row).collect();
        assert_eq!(rows, [("\"cuda:1\"".to_owned(), 0), ("\"cuda:2\"".to_owned(), 13)], "{framework}");
        assert!(job.records("critical").is_empty() && job.records("warning").is_empty());
    }
}

#[test]
fn a_uuid_that_is_the_hex_of_the_card_s_id_is_joined_to_that_card() {
    let job = Job::new("import torch\ntorch.hold(0, 5); recorded(str(5 << 30)); time.sleep(0.5)");
    let sim = Sim::of(&job, "gpu 0 total=80G\ngpu 1 uuid=GPU-f330dc4d00dee22b total=80G used=11G");
    let mut command = sim.attach(job.launch(""));
    command.env("FAKE_UUIDS", "66333330-6463-3464-3030-646565323262,");
    assert_eq!(finish(command).code, Some(0));
    let card = &cards_in_status(&job)[0];
    assert_eq!((card["index"].as_i64(), card["used_bytes"].as_u64()), (Some(1), Some(11 * GIB)));
}
